#include <errand/rpc/server/mailbox.h>

namespace errand::detail {

Letter* Mailbox::popPastArriving() {
  if (!aside_) aside_ = std::make_unique<Aside>();
  Letter* letter = aside_->released.popFront();
  while (letter == nullptr && !queue_.empty()) {
    const uint64_t source = queue_.front()->source();
    if (queue_.front()->ready && !aside_->arriving.contains(source)) {
      letter = queue_.popFront();
    } else {
      Letters& behind = aside_->arriving[source];
      behind.pushBack(*queue_.popFront());
    }
  }
  dropAsideIfEmpty();
  return letter;
}

void Mailbox::release(uint64_t source) {
  if (const auto found = aside_->arriving.find(source); found != aside_->arriving.end()) {
    Letters& letters = found->second;
    while (!letters.empty() && letters.front()->ready) aside_->released.pushBack(*letters.popFront());
    if (letters.empty()) aside_->arriving.erase(found);
  }
  dropAsideIfEmpty();
}

void Mailbox::dropAsideIfEmpty() {
  if (aside_->released.empty() && aside_->arriving.empty()) aside_.reset();
}

Letter* Mailbox::any() const {
  if (!aside_) return queue_.front();
  return aside_->released.empty() ? aside_->arriving.begin()->second.front() : aside_->released.front();
}

}  // namespace errand::detail
