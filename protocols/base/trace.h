#pragma once

#include <errand/transport/link.h>
#include <errand/transport/loop.h>

namespace errand::detail {

/// Logs one side's frames, decoded, if `Options::traceFrames` is on. When it is off, a frame costs one test.
class FrameTrace {
 public:
  /// `peerName` must outlast this.
  FrameTrace(Loop& loop, const std::string& peerName)
      : loop_(loop.options().traceFrames ? &loop : nullptr), peerName_(peerName) {}

  /// `start` is the first bytes of a frame of `sizeBytes`: all but its payload, at least.
  void sent(FrameTag tag, Bytes start, size_t sizeBytes) const {
    if (loop_ != nullptr) [[unlikely]]
      log("to ", tag, start, sizeBytes);
  }
  void received(FrameTag tag, Bytes start, size_t sizeBytes) const {
    if (loop_ != nullptr) [[unlikely]]
      log("from ", tag, start, sizeBytes);
  }

 private:
  [[gnu::cold, gnu::noinline]] void log(const char* direction, FrameTag tag, Bytes start,
                                        size_t sizeBytes) const;

  Loop* const loop_;
  const std::string& peerName_;
};

/// One line about a frame, whatever its bytes. It never shows a header or a payload.
std::string describeFrame(FrameTag tag, Bytes start, size_t sizeBytes);

}  // namespace errand::detail
