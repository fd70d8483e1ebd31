#pragma once

#include <errand/rpc/message/wire.h>
#include <errand/rpc/pending.h>
#include <errand/rpc/runtime/call_runtime.h>
#include <errand/rpc/runtime/window.h>

#include <optional>
#include <vector>

namespace errand::detail {

/// The streaming calls of one reference. They are numbered, and the actor's node runs each only if the one
/// before it succeeded, so nothing that follows a failure or a gap ever runs.
class Stream : Immovable {
 public:
  explicit Stream(CallRuntime& node);

  uint64_t id() const { return id_; }

  /// The first error, which stays.
  const Status& status() const { return status_; }
  bool idle() const { return unanswered_.empty(); }

  /// The place of a streaming call.
  wire::StreamPlace add(uint64_t costBytes);
  /// The place of an ordinary call that comes behind those that are unanswered.
  wire::StreamPlace behind() const { return {id_, next_}; }
  /// Whether every call before that place has succeeded.
  bool hasReached(uint64_t number) const { return earliestFailure_ && ended_ == number; }
  /// The connection that its calls last took, as `Channel::Path` numbers it.
  std::optional<uint64_t> connection() const {
    return endNotice_ ? std::optional(connection_) : std::nullopt;
  }
  /// Dropping `endNotice` tells the node at the end of that connection to forget the stream.
  void moveTo(uint64_t connection, Rc<Counted> endNotice) {
    connection_ = connection;
    endNotice_ = std::move(endNotice);
  }
  void onEnded(uint64_t number, uint64_t costBytes, const Status& status);

  /// Ends when the window has room, or when every call has been answered; or with the first error.
  Pending<void> room() { return waitIn(wantRoom_, hasRoom()); }
  Pending<void> flush() { return waitIn(wantIdle_, idle()); }

 private:
  using Waiters = std::vector<Rc<Operation>>;
  bool hasRoom() const;
  Pending<void> waitIn(Waiters& waiters, bool satisfied);

  CallRuntime& node_;
  const uint64_t id_;
  uint64_t next_ = 0;
  uint64_t ended_ = 0;
  uint64_t furthestEnded_ = 0;
  uint64_t earliestFailed_ = 0;
  Window unanswered_;
  Status earliestFailure_;
  Status status_;
  uint64_t connection_ = 0;
  Rc<Counted> endNotice_;
  Waiters wantRoom_;
  Waiters wantIdle_;
};

}  // namespace errand::detail
