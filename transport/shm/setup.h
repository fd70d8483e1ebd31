// How two processes on one host come to share a session. The dialler listens on an abstract Unix socket with
// a random name, and sends that name and a secret in the handshake. The acceptor connects, which works only
// within one host and network namespace, and the two greet each other.
#pragma once

#include <errand/transport/base/codec.h>
#include <errand/transport/loop.h>
#include <errand/transport/shm/session.h>

namespace errand::detail {

class ShmSetup {
 public:
  explicit ShmSetup(Loop& loop) : loop_(loop) {}

  /// The dialler's first step. Returns what to tell the acceptor.
  Result<ByteVector> invite();
  /// The acceptor's first step.
  Status join(Bytes invitation, ShmSession& session);
  /// The dialler's second step, once the acceptor has joined.
  Status admit(ShmSession& session);
  /// The acceptor's second step. False if the dialler's greeting has not come yet.
  Result<bool> finishJoining(ShmSession& session);

 private:
  Status identifyPeer(ShmSession& session);
  Status greet(const ShmSession& session, const Fd& rings);
  Result<bool> receiveGreeting(ShmSession& session, Fd* rings) const;

  Loop& loop_;
  Fd listener_;
  uint64_t secret_ = 0;
};

}  // namespace errand::detail
