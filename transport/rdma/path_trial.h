#pragma once

#include <errand/transport/rdma/paths.h>
#include <errand/transport/rdma/send_queue.h>

namespace errand::detail {

/// Connects a send queue along a path without blocking. At the dialler it also finds out whether the path
/// works: first by an empty write, and then by its owner's probe, which is as large as the MTU. The peer's
/// card acknowledges both without the peer's loop, so a short wait is enough.
class PathTrial final : Timer {
 public:
  /// `failures` is null unless this side chose the path. The send queue lasts until `end`.
  PathTrial(SendQueue& sendQueue, Path path, PathFailures* failures)
      : sendQueue_(&sendQueue), path_(std::move(path)), failures_(failures) {}

  const Path& path() const { return path_; }

  /// As for a Link, with the address of the peer's queue pair.
  bool readyToConnect(Bytes peerAddress);
  Status connect(Bytes peerAddress);

  /// If that error was the path's fault, notes it against the path and returns true.
  bool blame(const Error& error);
  void end() {
    stop();
    sendQueue_ = nullptr;
  }

 private:
  /// The empty write and the probe.
  static constexpr uint64_t kSteps = 2;

  Duration patience() const;
  void run() override;

  SendQueue* sendQueue_;
  const Path path_;
  PathFailures* const failures_;
  TimePoint lookUpEnds_ = kNever;
  Status neighbour_;
  /// It gave up sooner than a lost packet would have been sent again.
  bool hasty_ = false;
};

}  // namespace errand::detail
