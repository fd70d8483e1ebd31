#include <errand/rpc/observe/call_meters.h>

#include <errand/rpc/observe/forward_method.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

constexpr size_t kMaxTalliedMethods = 1024;
constexpr size_t kMaxTalliedNameBytes = 255;
// Every call is timed while a method keeps to one in this interval, with this much saved up for bursts.
constexpr Duration kTimingInterval = std::chrono::milliseconds(1);
constexpr Duration kTimingBurst = 100 * kTimingInterval;

}  // namespace

CallMeters::CallMeters(Loop& loop, CallSide side)
    : loop_(loop), enabled_(loop.options().callStatistics), side_(side) {
  recent_.fill(&others_);
}

MethodTally& CallMeters::find(const MethodInfo& method) {
  const std::pair key(method.interfaceId, method.index);
  auto found = tallies_.find(key);
  if (found == tallies_.end()) {
    // Peers choose the ids of forwarded calls, and could fill the table with them.
    if (method.interfaceName == kForwardMethod.interfaceName &&
        key != std::pair(kForwardMethod.interfaceId, kForwardMethod.index))
      return tallyOf(kForwardMethod);
    if (tallies_.size() == kMaxTalliedMethods) return others_;
    MethodTally tally{.interfaceId = method.interfaceId,
                      .index = method.index,
                      .interfaceName = printable(method.interfaceName, kMaxTalliedNameBytes),
                      .methodName = printable(method.name, kMaxTalliedNameBytes)};
    found = tallies_.emplace(key, std::move(tally)).first;
  }
  return *(recent_[slotOf(method)] = &found->second);
}

void CallMeters::sample(CallMeter& meter) {
  MethodTally& tally = *meter.tally;
  if (!enabled_) return;
  const TimePoint now = loop_.now();
  meter.weight = tally.stride;
  meter.started = tally.lastTimed = now;
  if (tally.allowanceSpentTo <= now) {
    tally.allowanceSpentTo = std::max(tally.allowanceSpentTo, now - kTimingBurst) + kTimingInterval;
    tally.stride = 1;
  } else {
    // From 1 to 128 at random, or calls that come in batches would always be timed at the same place in one.
    dice_ = dice_ * 6364136223846793005U + 1442695040888963407U;
    tally.stride = 1 + static_cast<uint32_t>(dice_ >> 57);
  }
  tally.countdown = tally.stride;
}

void CallMeters::beginUnnamed(CallMeter& meter) { meter = {.weight = 1, .started = loop_.now()}; }

void CallMeters::recordMailboxTime(CallMeter& meter, const MethodInfo& method) {
  if (meter.tally == nullptr) meter.tally = &find(method);
  meter.tally->mailboxTime.add(loop_.now() - meter.started, meter.weight);
}

void CallMeters::end(CallMeter& meter, const MethodInfo* method, const Status& outcome) {
  if (meter.tally == nullptr && method == nullptr) return;
  MethodTally& tally = meter.tally != nullptr ? *meter.tally : find(*method);
  ++tally.calls;
  if (!outcome) ++tally.errors[outcome.error().code()];
  if (meter.weight != 0) tally.latency.add(loop_.now() - meter.started, meter.weight);
}

void CallMeters::report(std::vector<MethodStatistics>& methods) {
  if (!enabled_) return;
  const TimePoint now = loop_.now();
  // Interfaces from different schemas can share a name.
  std::map<std::pair<std::string_view, std::string_view>, MethodStatistics> byName;
  const auto add = [&](MethodTally& tally) {
    // A stride that is left from a burst would pass over many of the slow calls that follow.
    if (now - tally.lastTimed > kTimingBurst) tally.countdown = tally.stride = 1;
    MethodStatistics& method = byName[{tally.interfaceName, tally.methodName}];
    method.side = side_;
    method.interfaceName = tally.interfaceName;
    method.methodName = tally.methodName;
    method.calls += tally.calls;
    for (const auto& [code, count] : tally.errors) method.errors[code] += count;
    tally.latency.addTo(method.latency);
    if (side_ == CallSide::Served) tally.mailboxTime.addTo(method.mailboxTime);
  };
  for (auto& [key, tally] : tallies_) add(tally);
  if (others_.calls > 0) add(others_);
  for (auto& [names, method] : byName) methods.push_back(std::move(method));
}

}  // namespace errand::detail
