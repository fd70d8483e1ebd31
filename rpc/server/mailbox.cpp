#include <errand/rpc/server/mailbox.h>

namespace errand::detail {

void Mailbox::stall(EntryQueue& queue) {
  queue.Listed<EntryQueue>::unlink();
  queue.stalled_ = true;
  stalled_.pushBack(queue);
  if (queue.heldBack()) queue.gate_.waiting.pushBack(queue);
}

void Mailbox::resume(EntryQueue& queue) {
  if (!std::exchange(queue.stalled_, false)) return;
  queue.Listed<HandlerGate>::unlink();
  queue.Listed<EntryQueue>::unlink();
  turns_.pushBack(queue);
}

void Mailbox::remove(MailboxEntry& entry) {
  EntryQueue& queue = *std::exchange(entry.waitingIn, nullptr);
  entry.unlink();
  resume(queue);
  if (--queue.size_ > 0) return;
  queue.Listed<EntryQueue>::unlink();
  --queueCount_;
}

MailboxEntry* Mailbox::any() const {
  const EntryQueue* queue = turns_.empty() ? stalled_.front() : turns_.front();
  return queue != nullptr ? queue->entries_.front() : nullptr;
}

}  // namespace errand::detail
