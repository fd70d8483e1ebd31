// Half the time of a process_vm_readv goes on pinning pages. An owner with nothing else to do takes that
// over: it splices references to its pages into pipes, from which the reader makes its one copy. The reader
// works from the front of the memory and the owner from the back, and neither ever waits for the other.
#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/shm/file_passing.h>
#include <errand/transport/shm/session.h>

namespace errand::detail {

/// A smaller read is nearly over by the time that the pipes are made.
inline constexpr size_t kLeastFedBytes = 1 << 20;

/// A reader could keep the pipes, and with them a view of the pages, so the two must trust each other.
inline bool suitsFeeding(const ShmSession& session, size_t sizeBytes) {
  return sizeBytes >= kLeastFedBytes && session.sameUser && session.peerProcess != 0;
}

/// The owner's side. A node has one, which bounds its pipes: their room counts against the user's quota.
class Feeder : Immovable {
 public:
  /// Feeds one piece of what the session's peer asks for, if that lies in one of `offered`, and says if it
  /// did.
  Result<bool> step(const ShmSession& session, std::span<const Bytes> offered);
  /// Closes the pipes, if they are this session's.
  void leave(const ShmSession& session);

 private:
  Status open();
  Status fill();

  const ShmSession* session_ = nullptr;
  uint64_t request_ = 0;
  Bytes bytes_;
  uint64_t filled_ = 0;
  // The read ends stay open here too, so that a splice can never raise SIGPIPE.
  PassedFiles readEnds_;
  PassedFiles writeEnds_;
};

/// The reader's side, for one read of `into.size()` bytes at `address` in the peer.
class FedRead : Immovable {
 public:
  /// Asks to be fed. `request` counts from 1 in each session.
  FedRead(const ShmSession& session, uint64_t request, uint64_t address, MutableBytes into);
  ~FedRead();

  /// Copies what has been fed, and returns the next part of `into` that the caller must read by itself. That
  /// is empty at the end, and never at first.
  MutableBytes next();
  size_t fedBytes() const { return into_.size() - back_; }

 private:
  bool takePiece();
  bool receivePipes();

  const ShmSession& session_;
  const uint64_t request_;
  const uint64_t address_;
  const MutableBytes into_;
  size_t front_ = 0;
  size_t back_;
  uint64_t taken_ = 0;
  int missesLeft_;
  PassedFiles pipes_;
};

}  // namespace errand::detail
