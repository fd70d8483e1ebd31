#pragma once

#include <errand/protocols/connection/handshake.h>

#include <deque>
#include <functional>
#include <memory>
#include <vector>

namespace errand::detail {

/// Bounds the accepted streams whose peers have not yet been welcomed. At the limit it pauses the listeners,
/// so that a crowd waits in the kernel's backlog. Only a handshake that is silent or stalled makes way.
class HandshakeQueue : Immovable {
 public:
  /// Starts the handshake on a stream. `inHostShare` says that its descriptor is one of those that are left
  /// to the host.
  using Start = std::function<void(std::unique_ptr<ByteStream> stream, bool inHostShare)>;

  HandshakeQueue(Loop& loop, Start start) : loop_(loop), start_(std::move(start)) {}

  /// Returns the address that is listened on, with the real port.
  Result<Address> listen(Address address);
  /// Closes the listeners, and the streams that wait.
  void stopListening();
  /// Takes a stream that a listener accepted.
  void add(Result<std::unique_ptr<ByteStream>> stream);

  /// A handshake holds a place from `enter` until `leave`. Leaving twice does nothing.
  void enter(Handshake& handshake);
  void leave(Handshake& handshake);
  size_t size() const { return startedCount_; }

 private:
  struct Waiting {
    std::unique_ptr<ByteStream> stream;
    bool inHostShare;
  };

  void advance();
  bool makeWay(size_t limit);
  bool mayEvict(const Handshake& handshake, TimePoint now, Duration grace) const;
  void setPaused(bool paused);

  Loop& loop_;
  const Start start_;
  std::vector<std::unique_ptr<Acceptor>> acceptors_;
  // One at most for each listener that can pause. Those of a group, and of a simulation, cannot.
  std::deque<Waiting> waiting_;
  List<Handshake> started_;  // Oldest first.
  size_t startedCount_ = 0;
  TimePoint lastWelcome_;
  bool paused_ = false;
  Calling<Job, HandshakeQueue, &HandshakeQueue::advance> advanceJob_{*this};
  Calling<Timer, HandshakeQueue, &HandshakeQueue::advance> retryTimer_{*this};
};

}  // namespace errand::detail
