#pragma once

#include <errand/transport/base/options.h>
#include <errand/transport/link.h>

#include <algorithm>

namespace errand::detail {

/// The sizes at which one link changes protocol, worked out once from its limits and the options.
struct Thresholds {
  size_t maxShortBytes = 0;
  size_t maxFrameBytes = 0;
  size_t zeroCopyBytes = SIZE_MAX;
  /// For data that the peer can read remotely, and for the rest.
  size_t rendezvousBytes = SIZE_MAX;
  size_t streamedRendezvousBytes = SIZE_MAX;
  /// For data that it can read remotely, and that lies in no Buffer. At least `rendezvousBytes`.
  size_t unsharedRendezvousBytes = SIZE_MAX;
  /// Below this, a payload that fits a frame needs no further thought.
  size_t singleFrameBytes = 0;

  Thresholds() = default;
  Thresholds(const LinkLimits& link, const Options& options)
      : maxShortBytes(link.maxShortBytes), maxFrameBytes(link.maxFrameBytes) {
    const auto chosen = [](uint64_t option, size_t otherwise) { return option != 0 ? option : otherwise; };
    if (link.maxChunkBytes > 0) zeroCopyBytes = chosen(options.zeroCopyBytes, link.zeroCopyBytes);
    streamedRendezvousBytes = chosen(options.streamedRendezvousBytes,
                                     chosen(options.rendezvousBytes, link.streamedRendezvousBytes));
    rendezvousBytes = link.maxReadBytes > 0 ? chosen(options.rendezvousBytes, link.rendezvousBytes)
                                            : streamedRendezvousBytes;
    unsharedRendezvousBytes =
        std::max(rendezvousBytes, chosen(options.rendezvousBytes, link.unsharedRendezvousBytes));
    singleFrameBytes = std::min({zeroCopyBytes, rendezvousBytes, streamedRendezvousBytes});
  }
};

}  // namespace errand::detail
