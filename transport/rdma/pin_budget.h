#pragma once

#include <errand/transport/base/list.h>
#include <errand/transport/base/options.h>

#include <atomic>

namespace errand::detail {

class MemoryDomain;

/// How much one node may pin, over all its devices. Bytes may be given back on any thread.
class PinBudget : Immovable {
 public:
  /// Reads RLIMIT_MEMLOCK, unless `maxPinnedBytes` is set.
  explicit PinBudget(const Options& options);

  uint64_t limitBytes() const { return limitBytes_; }
  /// Names the limit and its value, for messages.
  const std::string& description() const { return description_; }

  /// Takes the bytes, or returns false and takes nothing.
  [[nodiscard]] bool tryTake(uint64_t sizeBytes);
  void giveBack(uint64_t sizeBytes) { usedBytes_ -= sizeBytes; }
  /// Why `tryTake` said no.
  Error shortage(uint64_t sizeBytes) const;

  /// Those that pin within it, and make way for each other. Only for the node's thread.
  List<MemoryDomain>& domains() { return domains_; }
  /// Orders the uses of their registrations.
  uint64_t nextUse() { return ++uses_; }

 private:
  uint64_t limitBytes_ = UINT64_MAX;
  std::string description_ = "no limit";
  std::atomic<uint64_t> usedBytes_ = 0;
  List<MemoryDomain> domains_;
  uint64_t uses_ = 0;
};

/// As `systemError`, for a call that pins memory: ENOMEM also names RLIMIT_MEMLOCK, its likeliest cause.
Error pinningError(std::string_view action, int errnoValue);

}  // namespace errand::detail
