#include <errand/rpc/observe/events.h>

#include <errand/rpc/method.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

constexpr uint32_t kLinesPerSecond = 10;

}  // namespace

template <class... Parts>
void Events::log(Quota& quota, LogLevel level, const Parts&... parts) {
  if (!loop_.options().log) return;
  if (const TimePoint now = loop_.now(); now >= quota.renewal) {
    quota.renewal = now + std::chrono::seconds(1);
    quota.linesLeft = kLinesPerSecond;
  }
  if (quota.linesLeft == 0) {
    ++quota.dropped;
    return;
  }
  --quota.linesLeft;
  // Cut here, so that the loop has no need to cut off the count.
  std::string line = printable(concat(parts...), 2048);
  if (quota.dropped > 0)
    line += concat(" (and ", std::exchange(quota.dropped, 0), " more like it, not logged)");
  loop_.log(level, line);
}

void Events::onRefused(std::string_view peer, std::string_view actor, const Error& why) {
  ++refusals_[why.code()];
  // A drain and a promise that leads elsewhere are no faults.
  const bool routine = why.code() == ErrorCode::Disconnected || why.code() == ErrorCode::Stale;
  log(refusalLines_, routine ? LogLevel::Info : LogLevel::Warning, "refused a call",
      actor.empty() ? "" : " to ", actor, " from ", peer, ": ", why.message());
}

void Events::onIntercepted(std::string_view peer, const MethodInfo& method, const Error& why) {
  log(refusalLines_, LogLevel::Warning, "an interceptor refused ", method.interfaceName, ".", method.name,
      " from ", peer, ": ", why.message());
}

void Events::onHandlerThrew(std::string_view peer, const MethodInfo& method, const Error& what) {
  ++handlerExceptions_;
  log(exceptionLines_, LogLevel::Warning, "the handler of ", method.interfaceName, ".", method.name, " from ",
      peer, " threw: ", what.message());
}

void Events::onOneWayFailed(std::string_view method, const Error& why) {
  log(oneWayLines_, LogLevel::Warning, "a one-way call to ", method, " failed: ", why.message());
}

void Events::onCrashed(std::string_view actorName, const Error& why, bool restarts) {
  actorRestarts_ += restarts ? 1 : 0;
  // One that is stopped for good is always worth a line.
  Quota unlimited;
  log(restarts ? crashLines_ : unlimited, LogLevel::Warning, "the actor ", actorName,
      actorName.empty() ? "" : " ", "crashed: ", why.message(),
      restarts ? "; restarting it" : "; stopping it");
}

void Events::report(Statistics& statistics) const {
  statistics.uptime = loop_.now() - started_;
  statistics.refusals = refusals_;
  statistics.handlerExceptions = handlerExceptions_;
  statistics.actorRestarts = actorRestarts_;
}

}  // namespace errand::detail
