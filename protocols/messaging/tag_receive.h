#pragma once

#include <errand/protocols/messaging/posted_receive.h>
#include <errand/protocols/messaging/tag_matcher.h>
#include <errand/protocols/messenger.h>

namespace errand::detail {

/// A tag receive, from when it is posted until its payload is in place.
class TagReceive : public ValueOperation<TagInfo, PostedReceive>, public PostedTag {
 public:
  using ValueOperation::ValueOperation;

  /// The error, with what the receive was for.
  static Error named(const TagPattern& pattern, const Peer* from, const Error& error);

  void post(TagMatcher& matcher, const TagPattern& wanted, const Peer* from) {
    pattern = wanted;
    from_ = from;
    matcher_ = &matcher;
    matcher.add(*this);
  }
  void match(Peer& from, uint64_t tag, Payload payload);
  void cancel(const Error& why, Urgency urgency) override;

 protected:
  TagMatcher* matcher_ = nullptr;  // While it is posted.

 private:
  const Peer* from_ = nullptr;
};

}  // namespace errand::detail
