#pragma once

#include <errand/protocols/async/scheduler.h>

#include <string_view>

namespace errand::detail {

class ActorCell;
class EntryQueue;

/// Something in an actor's mailbox: a call, a timer or a hook.
class MailboxEntry : public Context, public Listed<ActorCell> {
 public:
  /// Whether other entries may start while it awaits something.
  enum class Concurrency : uint8_t { Serial, AsActor, Reentrant };

  /// Its deadline, and what else its own calls inherit.
  Inheritance passedOn;
  /// How long it had to live when it came.
  Duration timeout = kForever;
  /// What it counts for in the mailbox.
  uint64_t sizeBytes = 0;
  /// Null unless it is waiting for its turn.
  EntryQueue* waitingIn = nullptr;
  /// False while its parameters are arriving. It keeps its place in its queue.
  bool ready = true;
  Concurrency concurrency = Concurrency::AsActor;

  virtual std::string_view name() const = 0;
  /// The same for all calls of one method, and 0 for the actor's own work.
  virtual uint64_t methodKey() const { return 0; }
  /// It tells its cell when it has ended, within this call or later.
  virtual void start() = 0;
  /// Ends one that has not started. One that has is cancelled, and ends when its task does.
  virtual void interrupt(const Error& why) = 0;
  /// Ends one that has not started, so that its caller can send it elsewhere.
  virtual void turnAway(const Error& why) { interrupt(why); }
  /// The actor's object has been replaced.
  virtual void rebind() {}

 protected:
  explicit MailboxEntry(Scheduler& scheduler) : Context(scheduler) { setInheritance(&passedOn); }
  ~MailboxEntry() = default;
};

}  // namespace errand::detail
