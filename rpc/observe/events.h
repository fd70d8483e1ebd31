#pragma once

#include <errand/rpc/statistics.h>
#include <errand/transport/loop.h>

namespace errand::detail {

struct MethodInfo;

/// Counts and logs what goes wrong with calls and actors. A peer can cause these at will, so each kind gets
/// only so many lines a second.
class Events : Immovable {
 public:
  explicit Events(Loop& loop) : loop_(loop), started_(loop.now()) {}

  [[gnu::cold, gnu::noinline]] void onRefused(std::string_view peer, std::string_view actor,
                                              const Error& why);
  [[gnu::cold, gnu::noinline]] void onIntercepted(std::string_view peer, const MethodInfo& method,
                                                  const Error& why);
  [[gnu::cold, gnu::noinline]] void onHandlerThrew(std::string_view peer, const MethodInfo& method,
                                                   const Error& what);
  [[gnu::cold, gnu::noinline]] void onOneWayFailed(std::string_view method, const Error& why);
  [[gnu::cold, gnu::noinline]] void onCrashed(std::string_view actorName, const Error& why, bool restarts);

  void report(Statistics& statistics) const;

 private:
  struct Quota {
    TimePoint renewal = TimePoint::min();
    uint32_t linesLeft = 0;
    uint64_t dropped = 0;
  };
  template <class... Parts>
  void log(Quota& quota, LogLevel level, const Parts&... parts);

  Loop& loop_;
  const TimePoint started_;
  std::map<ErrorCode, uint64_t> refusals_;
  uint64_t handlerExceptions_ = 0;
  uint64_t actorRestarts_ = 0;
  Quota refusalLines_;
  Quota exceptionLines_;
  Quota oneWayLines_;
  Quota crashLines_;
};

}  // namespace errand::detail
