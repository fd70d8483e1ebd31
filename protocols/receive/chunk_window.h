#pragma once

#include <errand/protocols/base/link_writer.h>

#include <optional>

namespace errand::detail {

/// How many bytes of chunks a connection's peer may have on their way. Every other message waits behind
/// those, so it is as few as keep the path busy: the window doubles when it has left the path idle, and
/// shrinks slowly while it has not.
class ChunkWindow {
 public:
  explicit ChunkWindow(LinkWriter& writer) : writer_(writer) {}

  /// Moves the limit on, if that is due. `otherMessages` counts those that have come with nothing on offer.
  void update(uint64_t otherMessages);
  /// For each piece of a chunk. False if it lies outside the window.
  [[nodiscard]] bool onChunk(const wire::ChunkHead& head, bool startsChunk, size_t sizeBytes);

  /// Goes up while the peer has more parts to send than it can serve at once.
  uint64_t crowdedChunks() const { return crowdedChunks_; }

 private:
  /// The first byte past a limit comes a round trip after that was lifted, or later.
  struct Probe {
    uint64_t limitBytes;
    TimePoint liftedAt;
  };

  uint64_t sizeBytes() const;

  LinkWriter& writer_;
  uint64_t receivedBytes_ = 0;
  uint64_t limitBytes_ = 0;
  uint64_t grownBytes_ = 0;
  uint64_t shrinksAt_ = 0;  // This and the next are values of `receivedBytes_`.
  uint64_t sharedUntil_ = 0;
  uint64_t otherMessages_ = 0;
  uint64_t crowdedChunks_ = 0;
  TimePoint receivedAt_;
  std::optional<Probe> probe_;
  Duration roundTrip_ = std::chrono::minutes(1);  // The shortest yet.
};

}  // namespace errand::detail
