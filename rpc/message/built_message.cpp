#include <errand/rpc/message/built_message.h>

#include <errand/rpc/message/wire.h>
#include <errand/rpc/references/hooks.h>
#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

#include <capnp/capability.h>

#include <cstring>

namespace errand::detail {
namespace {

constexpr size_t kMaxSegmentBytes = ((1ULL << 29) - 1) * kWordBytes;

kj::ArrayPtr<capnp::word> wordsOf(std::byte* data, size_t sizeBytes) {
  return {reinterpret_cast<capnp::word*>(data), sizeBytes / kWordBytes};
}

Bytes segmentBytes(kj::ArrayPtr<const capnp::word> words) {
  return std::as_bytes(std::span(words.begin(), words.size()));
}

}  // namespace

void* BuiltMessage::operator new(size_t sizeBytes) {
  return std::memset(::operator new(sizeBytes), 0, sizeBytes);
}

void BuiltMessage::operator delete(void* block) { ::operator delete(block); }

BuiltMessage::BuiltMessage(Loop& loop, Pool& pool, size_t kind)
    : loop_(loop),
      pool_(pool),
      kind_(kind),
      first_(new std::byte[SizeHint::bytesOf(kind)]()),
      root_(capnp::_::PointerHelpers<capnp::AnyPointer>::getInternalBuilder(
                builder_.getRoot<capnp::AnyPointer>())
                .imbue(this)),
      empty_(builder_, [this] { root_.initAs<capnp::Data>(1); }),
      rooted_(empty_) {
  if (!hasOneSegment() || usedBytes() != kWordBytes) refuseCapnpBuild();
  ByteWriter(first_.get()).write(rootPointer_);
}

void BuiltMessage::beginEmpty() {
  begun_ = true;
  rootSize_ = UINT64_MAX;
  ByteWriter(first_.get()).write(rootPointer_ = 0);
  empty_.restore();
  rooted_.mark();
}

void BuiltMessage::replaceRoot(capnp::_::StructSize size) {
  if (begun_) raiseMisuse("a message has one root");
  beginEmpty();
  rootStruct_ = capnp::_::PointerHelpers<capnp::AnyPointer>::getInternalBuilder(root()).initStruct(size);
  rooted_.mark();
  rootPointer_ = ByteReader({first_.get(), kWordBytes}).read<uint64_t>();
  rootSize_ = keyOf(size);
}

bool BuiltMessage::tidy() {
  if (!hasOneSegment() || !pool_.hasRoom()) {
    delete this;
    return false;
  }
  std::memset(first_.get(), 0, usedBytes());
  large_.reset();
  return true;
}

void BuiltMessage::recycle() {
  // A fixed size needs no call.
  constexpr size_t kQuickBytes = 128;
  static_assert(kQuickBytes <= SizeHint::bytesOf(0));
  const size_t sealedBytes = std::exchange(sealedBytes_, 0);
  if (sealedBytes != 0 && sealedBytes <= kQuickBytes && pool_.hasRoom()) [[likely]] {
    static constexpr std::byte kZeros[kQuickBytes] = {};
    copyFixed<kQuickBytes>(first_.get(), kZeros);
  } else if (!tidy()) {
    return;
  }
  ByteWriter(first_.get()).write(rootPointer_);
  rooted_.restore();
  begun_ = false;
  pool_.give(kind_, this);
}

kj::Maybe<kj::Own<capnp::ClientHook>> BuiltMessage::extractCap(capnp::uint index) {
  return hookOf(large_ && index < large_->references.size() ? large_->references[index].get() : nullptr);
}

capnp::uint BuiltMessage::injectCap(kj::Own<capnp::ClientHook>&& cap) {
  large().references.push_back(referenceOf(kj::mv(cap)));
  return static_cast<capnp::uint>(large_->references.size() - 1);
}

void BuiltMessage::dropCap(capnp::uint index) {
  if (large_ && index < large_->references.size()) large_->references[index].reset();
}

uint64_t BuiltMessage::attachedBytes() const {
  uint64_t total = 0;
  for (size_t i = 0; large_ && i < large_->attachments.size(); ++i)
    total += large_->attachments[i].data.size();
  return total;
}

BuiltMessage::Large& BuiltMessage::large() {
  if (!large_) large_ = std::make_unique<Large>();
  return *large_;
}

kj::ArrayPtr<capnp::word> BuiltMessage::Builder::allocateSegment(capnp::uint minimumWords) {
  if (!std::exchange(hasFirst_, true)) return wordsOf(owner_->first_.get(), SizeHint::bytesOf(owner_->kind_));
  Large& large = owner_->large();
  // Doubling at first and then by an eighth keeps both the count of segments and the clearing of spare room
  // low.
  const size_t soFar = large.allocatedBytes;
  const size_t growth = std::max(std::min<size_t>(soFar, 256 << 10), soFar / 8);
  const size_t sizeBytes =
      std::min(roundUp(std::max(minimumWords * kWordBytes + 2048, growth), kWordBytes), kMaxSegmentBytes);
  Buffer& buffer = large.buffers.emplace_back(owner_->loop_.buffers().allocatePrivate(sizeBytes).value());
  std::memset(buffer.data(), 0, sizeBytes);
  large.allocatedBytes += sizeBytes;
  return wordsOf(buffer.data(), sizeBytes);
}

const BulkName& BuiltMessage::attach(Attachment attachment, uint64_t token) {
  large().borrows |= !attachment.owned;
  large_->attachments.push_back(std::move(attachment));
  if (large_->id == 0) large_->id = token;
  return large_->names.emplace_front(BulkName{large_->attachments.size(), large_->id});
}

Status BuiltMessage::ownAttachments() {
  if (!large_) return {};
  for (Attachment& attachment : large_->attachments) {
    if (attachment.owned) continue;
    auto copy = loop_.buffers().copy(attachment.data.bytes());
    if (!copy) return copy.error();
    attachment = {*std::move(copy), true};
  }
  large_->borrows = false;
  return {};
}

Status BuiltMessage::sealLarge(Send& send) {
  const auto segments = builder_.getSegmentsForOutput();
  send.attachments = large().attachments;
  if (segments.size() == 1 && !hasReferences()) {
    send.payload = segmentBytes(segments[0]);
    return {};
  }
  if (segments.size() > wire::kMaxSegments) {
    return Error(ErrorCode::TooLarge,
                 concat("a message can have ", wire::kMaxSegments, " segments, not ", segments.size()));
  }
  for (const auto& segment : segments) {
    large_->segments.push_back(segmentBytes(segment));
    large_->segmentWords.push_back(static_cast<uint32_t>(segment.size()));
  }
  if (segments.size() == 1) large_->segmentWords.clear();
  if (hasReferences()) {
    auto encoded = encodeReferences(large_->references);
    if (!encoded) return encoded.error();
    large_->segments.emplace_back(large_->encodedReferences = *std::move(encoded));
  }
  send.payload = std::span<const Bytes>(large_->segments);
  return {};
}

}  // namespace errand::detail
