#pragma once

#include <errand/rpc/server/directory.h>
#include <errand/rpc/server/memory_budget.h>
#include <errand/rpc/server/stream_table.h>

#include <memory>
#include <string>
#include <unordered_map>

namespace errand::detail {

class CallQueue;

/// One connection, as the actors that it calls see it. Fairness, memory and streams are all by caller.
/// Whatever brings calls derives from this.
class Caller : public Counted {
 public:
  CallRuntime& node() const { return *node_; }
  Directory& directory() const { return directory_; }

  virtual const std::string& name() const = 0;
  /// What it has proved so far.
  virtual std::shared_ptr<const PeerIdentity> identity() = 0;

  MemoryBudget::Share& memory() { return memory_; }
  StreamTable& streams() { return streams_; }
  /// Its monitors, and its calls that have been admitted and have yet to find their actor.
  Window& monitors() { return monitors_; }
  Window& callsWithoutActor() { return callsWithoutActor_; }

  /// However it names that actor, its calls there share one queue, and so stay in order.
  Rc<CallQueue> queueAt(ActorCell& cell);
  /// While it is held back none of its handlers starts.
  void setHeldBack(bool heldBack);

 protected:
  Caller(Directory& directory, MemoryBudget& budget);

 private:
  friend class CallQueue;

  const Rc<CallRuntime> node_;
  Directory& directory_;
  MemoryBudget::Share memory_;
  HandlerGate gate_;
  StreamTable streams_;
  Window monitors_;
  Window callsWithoutActor_ = mailboxWindow(node_->loop().options());
  std::unordered_map<const ActorCell*, CallQueue*> queues_;
};

/// The calls of one caller at one actor. They and their responders keep it alive.
class CallQueue final : public EntryQueue, public Counted {
 public:
  CallQueue(Caller& caller, ActorCell& cell) : EntryQueue(caller.gate_), caller_(&caller), cell_(&cell) {}
  ActorCell& cell() const { return *cell_; }

 private:
  ~CallQueue() override { caller_->queues_.erase(cell_.get()); }

  const Rc<Caller> caller_;
  const Rc<ActorCell> cell_;
};

}  // namespace errand::detail
