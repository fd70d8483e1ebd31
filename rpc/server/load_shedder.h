#pragma once

#include <errand/rpc/server/mailbox.h>

#include <optional>
#include <vector>

namespace errand::detail {

/// Turns away the calls that an actor cannot serve in time. A queue that only dropped the expired ones would
/// serve each of the rest just too late. docs/overload.md has the rules.
///
/// An actor has one only while calls wait long, and so it knows only what has been measured since then: what
/// the actor did before it was last idle says little about the next burst.
class LoadShedder {
 public:
  /// Whether an entry has waited long enough for its actor to need one of these.
  static bool hasWaitedLong(const MailboxEntry& entry, TimePoint now) {
    return entry.passedOn.deadline - now < entry.timeout - Duration(entry.timeout.count() >> 5);
  }
  /// Whether an entry that leaves the mailbox unrun has most likely run out of patience.
  static bool hasWaitedTooLong(const MailboxEntry& entry, TimePoint now) {
    return entry.passedOn.deadline - now < entry.timeout / 2;
  }

  explicit LoadShedder(const Mailbox& mailbox);

  /// Why a call that would join `queue` should be refused, if it should.
  Status checkAdmission(const MailboxEntry& call, const EntryQueue& queue, TimePoint now);
  void onQueued(const MailboxEntry& entry);
  void onDequeued(const MailboxEntry& entry);
  /// For an entry whose turn has come: why it should not start, if it should not.
  Status checkStart(const MailboxEntry& entry, TimePoint now);
  /// An entry could not be served in time.
  void onMissed(const MailboxEntry& entry, TimePoint now);
  /// The actor has nothing that it can start.
  void onIdle(TimePoint now) { measure(now); }

  /// Whether the actor has been idle since its overload ended, so that this has no more to say.
  bool isObsolete(TimePoint now) const { return !running_ && now >= overloadedUntil_; }

 private:
  /// The time from the start of a call to the start of the next, which covers all that the node did between.
  struct Method {
    uint64_t key = 0;
    uint64_t waiting = 0;
    uint32_t samples = 0;
    Duration least = kForever;
    Duration mean{};

    /// Unless the actor is known to be overloaded, the benefit of the doubt goes to the call.
    Duration cost(bool overloaded) const;
  };

  size_t indexOf(const MailboxEntry& entry);
  bool isOverloadedFor(const MailboxEntry& entry, TimePoint now) const;
  uint64_t callsSurelyAhead(const EntryQueue& queue) const;
  void measure(TimePoint now);

  const Mailbox& mailbox_;
  std::vector<Method> methods_;
  uint64_t waiting_ = 0;
  std::optional<size_t> running_;
  TimePoint startedAt_;
  TimePoint overloadedUntil_ = TimePoint::min();
  Duration overloadedUpTo_{};  // Calls with longer timeouts have not been in trouble.
};

}  // namespace errand::detail
