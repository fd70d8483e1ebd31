#pragma once

#include <errand/transport/tag_offload.h>

namespace errand::detail {

/// Tells a link which of its frames are tag messages, and in what form a device can match each.
class MessageFraming final : public TagFraming {
 public:
  std::optional<TaggedFrame> describe(FrameTag tag, Bytes frame) override;
  FrameTag restore(uint64_t tag, uint64_t word, std::byte* head) const override;
  void onFetched(uint64_t word, LinkSink& sink) const override;

 private:
  uint64_t messages_ = 0;  // Those sent, which is also the number of the last.
};

}  // namespace errand::detail
