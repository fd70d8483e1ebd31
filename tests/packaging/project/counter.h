#pragma once

#include "counter.errand.h"

class MemoryCounter final : public CounterActor {
  errand::Task<> add(AddCall call) override {
    // The second one needs the program and the library to agree on whose code has resumed.
    for (int i = 0; i < 2; ++i) (void)co_await errand::sleep(errand::Duration(1));
    total_ += call.params().getAmount();
    call.results().setTotal(total_);
  }

  uint64_t total_ = 0;
};

inline auto add(const errand::Ref<Counter>& counter, uint64_t amount) {
  auto request = counter.addRequest();
  request.setAmount(amount);
  return request.send();
}
