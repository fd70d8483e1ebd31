#pragma once

#include <errand/rpc/server/mailbox_entry.h>
#include <errand/transport/base/invariant.h>

namespace errand::detail {

/// Holds back the handlers of one connection, at every actor.
struct HandlerGate {
  bool shut = false;
  /// The queues whose turn came while it was shut.
  List<EntryQueue, HandlerGate> waiting;
};

/// What one connection, or the actor itself, has waiting in a mailbox. Its entries start in order.
class EntryQueue : public Listed<EntryQueue>, public Listed<HandlerGate> {
 public:
  explicit EntryQueue(HandlerGate& gate) : gate_(gate) {}

  size_t size() const { return size_; }
  const MailboxEntry* front() const { return entries_.front(); }
  bool heldBack() const { return gate_.shut; }

 private:
  friend class Mailbox;

  HandlerGate& gate_;
  List<MailboxEntry, ActorCell> entries_;
  size_t size_ = 0;
  bool stalled_ = false;
};

/// The entries that wait for an actor. Its queues take turns, one entry at a time. A queue whose first entry
/// is still arriving, or whose connection is held back, is stalled and holds up no other.
class Mailbox {
 public:
  bool empty() const { return turns_.empty() && stalled_.empty(); }
  bool hasTurns() const { return !turns_.empty(); }
  /// Those that are not stalled, in the order of their turns.
  const List<EntryQueue>& turns() const { return turns_; }
  /// All that have entries.
  size_t queueCount() const { return queueCount_; }

  void pushBack(EntryQueue& queue, MailboxEntry& entry) {
    invariant(entry.waitingIn == nullptr);
    entry.waitingIn = &queue;
    queue.entries_.pushBack(entry);
    if (queue.size_++ > 0) return;
    turns_.pushBack(queue);
    ++queueCount_;
  }

  /// Takes out the next that can start, or gives null.
  MailboxEntry* popReady() {
    EntryQueue* queue = turns_.front();
    while (queue != nullptr && isUnlikely(!queue->entries_.front()->ready || queue->heldBack())) {
      stall(*queue);
      queue = turns_.front();
    }
    if (queue == nullptr) return nullptr;
    MailboxEntry* entry = queue->entries_.popFront();
    entry->waitingIn = nullptr;
    if (--queue->size_ == 0) {
      turns_.popFront();
      --queueCount_;
    } else if (queueCount_ > 1) {
      turns_.pushBack(*turns_.popFront());
    }
    return entry;
  }

  void remove(MailboxEntry& entry);
  /// Gives a queue its turns again, since what stalled it may have passed.
  void resume(EntryQueue& queue);

  /// Any one, or null.
  MailboxEntry* any() const;
  /// `visit` must not add or remove any.
  template <class Visit>
  void forEach(Visit visit) const {
    for (const List<EntryQueue>* queues : {&turns_, &stalled_}) {
      for (const EntryQueue& queue : *queues) {
        for (MailboxEntry& entry : queue.entries_) visit(entry);
      }
    }
  }

 private:
  [[gnu::noinline]] void stall(EntryQueue& queue);

  List<EntryQueue> turns_;
  List<EntryQueue> stalled_;
  size_t queueCount_ = 0;
};

}  // namespace errand::detail
