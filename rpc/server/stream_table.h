#pragma once

#include <errand/rpc/message/wire.h>
#include <errand/transport/base/error.h>

#include <unordered_map>

namespace errand::detail {

/// How far each stream of one session has come without a failure.
class StreamTable {
 public:
  explicit StreamTable(size_t maxStreams) : maxStreams_(maxStreams) {}

  /// Whether a call may start. A streaming one breaks its stream until it succeeds.
  [[gnu::noinline]] Status begin(const wire::StreamPlace& place, bool streaming, bool caughtUp) {
    const auto found = next_.find(place.stream);
    if (place.number != 0 && !caughtUp && (found == next_.end() || found->second != place.number)) {
      return Error(ErrorCode::Failed, "an earlier call of its stream failed");
    }
    if (found == next_.end() && next_.size() >= maxStreams_) {
      return Error(ErrorCode::Overloaded,
                   "the connection has as many streams as maxActorsPerConnection allows");
    }
    if (streaming) next_[place.stream] = 0;
    return {};
  }

  [[gnu::noinline]] void succeed(const wire::StreamPlace& place) {
    if (const auto found = next_.find(place.stream); found != next_.end()) found->second = place.number + 1;
  }
  void end(uint64_t stream) { next_.erase(stream); }

 private:
  const size_t maxStreams_;
  std::unordered_map<uint64_t, uint64_t> next_;
};

}  // namespace errand::detail
