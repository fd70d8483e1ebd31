#include <errand/rpc/message/built_message.h>

#include <errand/rpc/message/wire.h>
#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

#include <cstring>

namespace errand::detail {
namespace {

constexpr size_t kWordBytes = sizeof(capnp::word);
constexpr size_t kMaxSegmentBytes = ((1ULL << 29) - 1) * kWordBytes;

kj::ArrayPtr<capnp::word> wordsOf(std::byte* data, size_t sizeBytes) {
  return {reinterpret_cast<capnp::word*>(data), sizeBytes / kWordBytes};
}

Bytes segmentBytes(kj::ArrayPtr<const capnp::word> words) {
  return std::as_bytes(std::span(words.begin(), words.size()));
}

}  // namespace

BuiltMessage::~BuiltMessage() noexcept {
  if (first_ == nullptr) return;
  std::memset(first_, 0, getSegmentsForOutput()[0].size() * kWordBytes);
  zeroedBlocks_.give(first_, firstBytes_);
}

BuiltMessage::Large& BuiltMessage::large() {
  if (!large_) large_ = std::make_unique<Large>();
  return *large_;
}

kj::ArrayPtr<capnp::word> BuiltMessage::allocateSegment(capnp::uint minimumWords) {
  if (first_ == nullptr) [[likely]] {
    first_ = zeroedBlocks_.tryTake(firstBytes_);
    if (first_ == nullptr)
      first_ = static_cast<std::byte*>(std::memset(BlockPool::allocate(firstBytes_), 0, firstBytes_));
    return wordsOf(first_, firstBytes_);
  }
  // Doubling at first and then by an eighth keeps both the count of segments and the clearing of spare room
  // low.
  const size_t soFar = large().allocatedBytes;
  const size_t growth = std::max(std::min<size_t>(soFar, 256 << 10), soFar / 8);
  const size_t sizeBytes =
      std::min(roundUp(std::max(minimumWords * kWordBytes + 2048, growth), kWordBytes), kMaxSegmentBytes);
  Buffer& buffer = large_->buffers.emplace_back(loop_.buffers().allocate(sizeBytes).value());
  std::memset(buffer.data(), 0, sizeBytes);
  large_->allocatedBytes += sizeBytes;
  return wordsOf(buffer.data(), sizeBytes);
}

const uint64_t& BuiltMessage::attach(Attachment attachment) {
  large().attachments.push_back(std::move(attachment));
  return large_->slots.emplace_front(large_->attachments.size());
}

bool BuiltMessage::borrowsMemory() const {
  return large_ && std::any_of(large_->attachments.begin(), large_->attachments.end(),
                               [](const Attachment& attachment) { return !attachment.owned; });
}

Status BuiltMessage::ownAttachments() {
  if (!large_) return {};
  for (Attachment& attachment : large_->attachments) {
    if (attachment.owned) continue;
    auto copy = loop_.buffers().copy(attachment.data.bytes());
    if (!copy) return copy.error();
    attachment = {*std::move(copy), true};
  }
  return {};
}

Status BuiltMessage::seal(Send& send) {
  const auto segments = getSegmentsForOutput();
  if (large_) send.attachments = large_->attachments;
  if (segments.size() <= 1) [[likely]] {
    send.payload = segments.size() == 1 ? segmentBytes(segments[0]) : Bytes();
    return {};
  }
  if (segments.size() > wire::kMaxSegments) {
    return Error(ErrorCode::TooLarge,
                 concat("a message can have ", wire::kMaxSegments, " segments, not ", segments.size()));
  }
  for (const auto& segment : segments) {
    large().segments.push_back(segmentBytes(segment));
    large_->segmentWords.push_back(static_cast<uint32_t>(segment.size()));
  }
  send.payload = std::span<const Bytes>(large_->segments);
  return {};
}

}  // namespace errand::detail
