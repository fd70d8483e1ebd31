#pragma once

#include "counter.errand.h"

class MemoryCounter final : public CounterActor {
  errand::Task<> add(AddCall call) override {
    total_ += call.params().getAmount();
    call.results().setTotal(total_);
    co_return;
  }

  uint64_t total_ = 0;
};

inline auto add(const errand::Ref<Counter>& counter, uint64_t amount) {
  auto request = counter.addRequest();
  request.setAmount(amount);
  return request.send();
}
