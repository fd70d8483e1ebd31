#pragma once

#include <errand/protocols/async/scheduler.h>

namespace errand::detail {

class ActorCell;

/// Something in an actor's mailbox: a call, a timer or a hook.
class Letter : public Context, public Listed<ActorCell> {
 public:
  /// What it counts for in the mailbox.
  uint64_t sizeBytes = 0;
  /// False while its parameters are arriving. It keeps its place among its connection's letters.
  bool ready = true;
  /// Whether other letters may start while it waits; and whether not, even in a re-entrant actor.
  bool reentrant = false;
  bool alwaysSerial = false;
  Inheritance passedOn;

  virtual std::string_view name() const = 0;
  /// The number of the session that it came by, or 0 for the actor's own.
  virtual uint64_t source() const { return 0; }
  /// It tells its cell when it has ended, within this call or later.
  virtual void start() = 0;
  /// Ends one that has not started. One that has is cancelled, and ends when its task does.
  virtual void interrupt(const Error& why) = 0;
  /// The actor's object has been replaced.
  virtual void rebind() {}

 protected:
  explicit Letter(Scheduler& scheduler) : Context(scheduler, &passedOn) {}
  ~Letter() = default;
};

}  // namespace errand::detail
