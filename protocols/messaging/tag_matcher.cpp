#include <errand/protocols/messaging/tag_matcher.h>

#include <algorithm>

namespace errand::detail {

PostedTag* TagMatcher::findReceive(const QueueKey& message) const {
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
  const TagPattern& pattern = receive.pattern;
  receive.order = ++lastOrder_;
  ++receives_;
  receivesWithSource_ += pattern.source != kAnySource ? 1 : 0;
  if (!pattern.isExact()) return masked_.pushBack(receive);
  exact_.pushBack({pattern.tag, pattern.source}, receive);
}

void TagMatcher::remove(PostedTag& receive) {
  const TagPattern& pattern = receive.pattern;
  --receives_;
  receivesWithSource_ -= pattern.source != kAnySource ? 1 : 0;
  if (!pattern.isExact()) return receive.unlink();
  exact_.remove(receive);
}

void TagMatcher::restore(PostedTag& receive) {
  const QueueKey key{receive.pattern.tag, kAnySource};
  std::vector<PostedTag*> queue{&receive};
  while (PostedTag* other = exact_.front(key)) {
    exact_.remove(*other);
    queue.push_back(other);
  }
  std::ranges::sort(queue, {}, &PostedTag::order);
  for (PostedTag* each : queue) exact_.pushBack(key, *each);
  ++receives_;
}

UnexpectedTag* TagMatcher::findMessage(const TagPattern& pattern) const {
  if (messages_.empty()) return nullptr;
  if (pattern.isExact()) {
    const QueueKey key{pattern.tag, pattern.source};
    return pattern.source == kAnySource ? byTag_.front(key) : byTagAndSource_.front(key);
  }
  for (UnexpectedTag& message : messages_) {
    if (pattern.admits(message.envelope)) return &message;
  }
  return nullptr;
}

void TagMatcher::add(UnexpectedTag& message) {
  messages_.pushBack(message);
  byTag_.pushBack({message.envelope.tag, kAnySource}, message);
  byTagAndSource_.pushBack(message.envelope, message);
}

void TagMatcher::remove(UnexpectedTag& message) {
  message.Listed<ByArrival>::unlink();
  byTag_.remove(message);
  byTagAndSource_.remove(message);
}

}  // namespace errand::detail
