#pragma once

#include <errand/transport/base/duration.h>

#include <algorithm>
#include <chrono>

namespace errand::detail {

/// How the kernel probes an idle connection. It gives a silent host up after about twice `peerTimeout`, in
/// six seconds at the soonest. If heartbeats are off, it takes two minutes.
struct KeepAlive {
  static constexpr int kProbes = 5;

  explicit KeepAlive(Duration peerTimeout)
      : idle(peerTimeout == kForever ? std::chrono::seconds(60)
                                     : std::chrono::ceil<std::chrono::seconds>(
                                           std::min<Duration>(peerTimeout, std::chrono::hours(8)))),
        interval(std::max(idle / kProbes, std::chrono::seconds(1))) {}

  Duration total() const { return idle + kProbes * interval; }

  /// Until the first probe. Linux takes about nine hours at most.
  std::chrono::seconds idle;
  std::chrono::seconds interval;
};

}  // namespace errand::detail
