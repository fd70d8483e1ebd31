// Calls as services make them, on the public API alone. Both the instruction counts and `errand bench` run
// these, so a change here changes every figure.
#pragma once

#include <vector>

#include "work.errand.h"

namespace workloads {

inline constexpr size_t kEchoBytes = 64;
inline constexpr size_t kPutBytes = 4 << 20;
inline constexpr size_t kCallsInFlight = 128;

/// The sum of the 64-bit words in `bytes`, which must be aligned.
uint64_t sumOf(errand::Bytes bytes);

// Each makes `count` calls, one after another, and fails if a call does or an answer is wrong.
errand::Task<> echoes(errand::Ref<Work> work, uint32_t count, bool metadata);
errand::Task<> stats(errand::Ref<Work> work, uint32_t count);

class Service final : public WorkActor {
 public:
  Service() = default;
  /// `relay` calls `next`, with metadata or without.
  Service(errand::Ref<Work> next, bool metadata) : next_(std::move(next)), metadata_(metadata) {}

 private:
  errand::Task<> echo(EchoCall call) override;
  errand::Task<> stat(StatCall call) override;
  errand::Task<> put(PutCall call) override;
  errand::Task<> relay(RelayCall call) override;

  errand::Ref<Work> next_;
  bool metadata_ = false;
  std::vector<std::byte> memory_;
};

/// Costs only what having an interceptor costs.
struct EmptyInterceptor final : errand::Interceptor {};

}  // namespace workloads
