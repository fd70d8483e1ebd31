#pragma once

#include <errand/protocols/send/send.h>
#include <errand/transport/loop.h>

#include <capnp/message.h>

#include <forward_list>
#include <vector>

namespace errand::detail {

/// Remembers how large one caller's messages run, so that the next fits its first segment. Cap'n Proto
/// allocates for a second one.
class SizeHint {
 public:
  size_t bytes() const { return bytes_; }
  void learn(size_t messageBytes) {
    if (messageBytes > bytes_ && messageBytes <= kMostBytes) bytes_ = BlockPool::capacityFor(messageBytes);
  }

 private:
  static constexpr size_t kMostBytes = 32 << 10;
  size_t bytes_ = 256;
};

/// Parameters or results under construction, and their bulk fields. Its first segment comes from a pool of
/// zeroed blocks, and only what was used is cleared afterwards.
class BuiltMessage final : public capnp::MessageBuilder {
 public:
  BuiltMessage(Loop& loop, BlockPool& zeroedBlocks, size_t firstSegmentBytes)
      : loop_(loop), zeroedBlocks_(zeroedBlocks), firstBytes_(firstSegmentBytes) {}
  ~BuiltMessage() noexcept override;

  /// Returns the value of the field that names it.
  const uint64_t& attach(Attachment attachment);
  bool borrowsMemory() const;
  /// Replaces borrowed attachments with copies.
  Status ownAttachments();

  /// Points `send` at the message, which must not change afterwards.
  Status seal(Send& send);
  /// After `seal`, the value of the header field that describes the segments. Empty if there is only one.
  Bytes segmentTable() const { return large_ ? std::as_bytes(std::span(large_->segmentWords)) : Bytes(); }

 private:
  /// What a small message does without.
  struct Large {
    std::vector<Buffer> buffers;
    size_t allocatedBytes = 0;
    std::vector<Bytes> segments;
    std::vector<uint32_t> segmentWords;
    std::vector<Attachment> attachments;
    std::forward_list<uint64_t> slots;
  };

  kj::ArrayPtr<capnp::word> allocateSegment(capnp::uint minimumWords) override;
  Large& large();

  Loop& loop_;
  BlockPool& zeroedBlocks_;
  const size_t firstBytes_;
  std::byte* first_ = nullptr;
  std::unique_ptr<Large> large_;
};

}  // namespace errand::detail
