#pragma once

#include <errand/rpc/core/window.h>
#include <errand/rpc/message/wire.h>
#include <errand/rpc/pending.h>

#include <vector>

namespace errand::detail {

class NodeCore;
class Session;

/// The streaming calls of one reference. They are numbered, and the actor's node runs each only if the one
/// before it succeeded, so nothing that follows a failure or a gap ever runs.
class Stream : Immovable {
 public:
  explicit Stream(NodeCore& node);
  ~Stream();

  /// The first error, which stays.
  const Status& status() const { return status_; }
  bool idle() const { return unanswered_.empty(); }

  /// The place of a streaming call.
  wire::StreamPlace add(uint64_t costBytes);
  /// The place of an ordinary call that comes behind those that are unanswered.
  wire::StreamPlace behind() const { return {id_, next_}; }
  /// Whether every call before that place has succeeded.
  bool hasReached(uint64_t number) const { return earliestFailure_ && ended_ == number; }
  [[gnu::noinline]] void onLaunched(Session& session);
  void onEnded(uint64_t number, uint64_t costBytes, const Status& status);

  /// Ends when the window has room, or when every call has been answered; or with the first error.
  Pending<void> room() { return waitIn(wantRoom_, hasRoom()); }
  Pending<void> flush() { return waitIn(wantIdle_, idle()); }

 private:
  using Waiters = std::vector<Rc<Operation>>;
  bool hasRoom() const;
  Pending<void> waitIn(Waiters& waiters, bool satisfied);
  void tellSessionOfEnd();

  NodeCore& node_;
  const uint64_t id_;
  uint64_t next_ = 0;
  uint64_t ended_ = 0;
  uint64_t furthestEnded_ = 0;
  uint64_t earliestFailed_ = 0;
  Window unanswered_;
  Status earliestFailure_;
  Status status_;
  Rc<Session> session_;
  Waiters wantRoom_;
  Waiters wantIdle_;
};

}  // namespace errand::detail
