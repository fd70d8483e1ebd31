#include <errand/protocols/messaging/tag_matcher.h>

#include <algorithm>

namespace errand::detail {

PostedTag* TagMatcher::findReceive(const QueueKey& message) {
  if (PostedTag* found = indexedReceives_ > 0 ? findIndexed(message) : nullptr) return found;
  PostedTag* oldest = unindexed_.front();
  if (oldest == nullptr || oldest->pattern.admits(message)) return oldest;
  indexReceives();
  return findIndexed(message);
}

PostedTag* TagMatcher::findIndexed(const QueueKey& message) const {
  PostedTag* oldest = exact_.front({message.tag, kAnySource});
  if (PostedTag* other = receivesWithSource_ > 0 ? exact_.front(message) : nullptr) {
    if (oldest == nullptr || other->order < oldest->order) oldest = other;
  }
  for (PostedTag& receive : masked_) {
    if (oldest != nullptr && oldest->order < receive.order) break;
    if (receive.pattern.admits(message)) return &receive;
  }
  return oldest;
}

void TagMatcher::add(PostedTag& receive) {
  receive.order = ++lastOrder_;
  ++receives_;
  unindexed_.pushBack(receive);
}

void TagMatcher::indexReceives() {
  while (PostedTag* receive = unindexed_.front()) {
    const TagPattern& pattern = receive->pattern;
    if (pattern.isExact()) {
      exact_.moveIn({pattern.tag, pattern.source}, *receive);
    } else {
      masked_.pushBack(*unindexed_.popFront());
    }
    receive->indexed = true;
    ++indexedReceives_;
    receivesWithSource_ += pattern.source != kAnySource ? 1 : 0;
  }
}

void TagMatcher::remove(PostedTag& receive) {
  --receives_;
  receive.indexed ? removeIndexed(receive) : receive.unlink();
}

void TagMatcher::removeIndexed(PostedTag& receive) {
  --indexedReceives_;
  receivesWithSource_ -= receive.pattern.source != kAnySource ? 1 : 0;
  receive.pattern.isExact() ? exact_.remove(receive) : receive.unlink();
}

void TagMatcher::restore(PostedTag& receive) {
  indexReceives();
  const QueueKey key{receive.pattern.tag, kAnySource};
  std::vector<PostedTag*> queue{&receive};
  while (PostedTag* other = exact_.front(key)) {
    exact_.remove(*other);
    queue.push_back(other);
  }
  std::ranges::sort(queue, {}, &PostedTag::order);
  for (PostedTag* each : queue) exact_.moveIn(key, *each);
  receive.indexed = true;
  ++indexedReceives_;
  ++receives_;
}

UnexpectedTag* TagMatcher::findMessage(const TagPattern& pattern) {
  UnexpectedTag* oldest = messages_.front();
  return oldest == nullptr || pattern.admits(oldest->envelope) ? oldest : search(pattern);
}

UnexpectedTag* TagMatcher::search(const TagPattern& pattern) {
  if (!pattern.isExact()) {
    for (UnexpectedTag& message : messages_) {
      if (pattern.admits(message.envelope)) return &message;
    }
    return nullptr;
  }
  for (; firstUnindexed_ != nullptr; firstUnindexed_ = messages_.next(*firstUnindexed_)) {
    // The first is still there if the second ran out of memory.
    byTag_.remove(*firstUnindexed_);
    byTag_.moveIn({firstUnindexed_->envelope.tag, kAnySource}, *firstUnindexed_);
    byTagAndSource_.moveIn(firstUnindexed_->envelope, *firstUnindexed_);
  }
  const QueueKey key{pattern.tag, pattern.source};
  return pattern.source == kAnySource ? byTag_.front(key) : byTagAndSource_.front(key);
}

void TagMatcher::add(UnexpectedTag& message) {
  messages_.pushBack(message);
  if (firstUnindexed_ == nullptr) firstUnindexed_ = &message;
}

void TagMatcher::remove(UnexpectedTag& message) {
  if (firstUnindexed_ == &message) firstUnindexed_ = messages_.next(message);
  message.Listed<ByArrival>::unlink();
  byTag_.remove(message);
  byTagAndSource_.remove(message);
}

}  // namespace errand::detail
