#pragma once

#include <errand/rpc/method.h>
#include <errand/rpc/observe/histogram.h>
#include <errand/transport/loop.h>

namespace errand::detail {

/// The statistics of one method, on one side.
struct MethodTally {
  uint64_t interfaceId = 0;
  uint32_t index = UINT32_MAX;  // No method's.
  /// The call that brings this to zero is timed, and stands for `stride` calls.
  uint32_t countdown = 1;
  uint64_t calls = 0;

  uint32_t stride = 1;
  /// How far the timing of every call has drawn on its allowance.
  TimePoint allowanceSpentTo = TimePoint::min();
  TimePoint lastTimed{};
  std::string interfaceName{};
  std::string methodName{};
  std::map<ErrorCode, uint64_t> errors{};
  TimeTally latency{};
  TimeTally mailboxTime{};
};

/// What a call carries to be counted and timed.
struct CallMeter {
  MethodTally* tally = nullptr;
  /// How many calls its time counts for: 0 if it is not timed.
  uint32_t weight = 0;
  /// From `Loop::recentTime`, unless it is timed.
  TimePoint started;
};

/// Counts the calls on one side of a node, by method, and times as many as it can afford to.
class CallMeters : Immovable {
 public:
  CallMeters(Loop& loop, CallSide side);

  MethodTally& tallyOf(const MethodInfo& method) {
    MethodTally* tally = recent_[slotOf(method)];
    return isLikely(tally->interfaceId == method.interfaceId) && isLikely(tally->index == method.index)
               ? *tally
               : find(method);
  }
  /// With statistics off, the calls are still counted, and are neither timed nor reported.
  void begin(CallMeter& meter, MethodTally& tally) {
    meter.tally = &tally;
    meter.weight = 0;
    if (isUnlikely(--tally.countdown == 0)) sample(meter);
  }
  /// For a call whose method is not known yet.
  [[gnu::cold, gnu::noinline]] void beginUnnamed(CallMeter& meter);
  void onHandlerStart(CallMeter& meter, const MethodInfo& method) {
    if (meter.weight != 0) [[unlikely]]
      recordMailboxTime(meter, method);
  }
  void succeed(CallMeter& meter, const MethodInfo* method) {
    if (isUnlikely(meter.weight != 0)) return end(meter, method, {});
    ++meter.tally->calls;
  }
  /// A call whose method was never known counts for none.
  [[gnu::noinline]] void end(CallMeter& meter, const MethodInfo* method, const Status& outcome);

  /// One for each pair of names.
  void report(std::vector<MethodStatistics>& methods);

 private:
  static constexpr size_t kSlots = 256;
  static size_t slotOf(const MethodInfo& method) { return (method.interfaceId + method.index) % kSlots; }

  [[gnu::noinline]] MethodTally& find(const MethodInfo& method);
  [[gnu::noinline]] void sample(CallMeter& meter);
  [[gnu::noinline]] void recordMailboxTime(CallMeter& meter, const MethodInfo& method);

  Loop& loop_;
  const bool enabled_;
  const CallSide side_;
  std::array<MethodTally*, kSlots> recent_;
  std::map<std::pair<uint64_t, uint16_t>, MethodTally> tallies_;
  /// For the methods that find no room. No method matches it, so it also fills the empty slots.
  MethodTally others_{.interfaceName = "(other)", .methodName = "(other)"};
  uint64_t dice_ = 1;
};

}  // namespace errand::detail
