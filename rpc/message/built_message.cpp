#include <errand/rpc/message/built_message.h>

#include <errand/protocols/payload/checks.h>
#include <errand/rpc/message/wire.h>
#include <errand/rpc/references/hooks.h>
#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

#include <capnp/capability.h>

#include <errand/protocols/payload/gate.h>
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

BuiltMessage* BuiltMessage::create(Loop& loop, Pool& pool, size_t sizeClass) {
  auto* block = static_cast<std::byte*>(::operator new(sizeof(BuiltMessage) + SizeHint::bytesOf(sizeClass)));
  std::memset(block + sizeof(BuiltMessage), 0, SizeHint::bytesOf(sizeClass));
  return ::new (block) BuiltMessage(loop, pool, sizeClass);
}

BuiltMessage::BuiltMessage(Loop& loop, Pool& pool, size_t sizeClass)
    : footprintBytes(sizeof(BuiltMessage) + SizeHint::bytesOf(sizeClass)),
      loop_(loop),
      pool_(pool),
      sizeClass_(sizeClass),
      root_(capnp::_::PointerHelpers<capnp::AnyPointer>::getInternalBuilder(
                builder_.getRoot<capnp::AnyPointer>())
                .imbue(this)),
      rewind_(builder_, pool.layout),
      rootEnd_(firstSegment() + kWordBytes) {}

void BuiltMessage::beginEmpty() {
  begun_ = true;
  rootSize_ = UINT64_MAX;
  ByteWriter(firstSegment()).write(rootPointer_ = 0);
  rewind_.to(rootEnd_ = firstSegment() + kWordBytes);
}

void BuiltMessage::replaceRoot(capnp::_::StructSize size) {
  if (begun_) raiseMisuse("a message has one root");
  beginEmpty();
  rootStruct_ = capnp::_::PointerHelpers<capnp::AnyPointer>::getInternalBuilder(root()).initStruct(size);
  rootEnd_ = rewind_.end();
  rootPointer_ = ByteReader({firstSegment(), kWordBytes}).read<uint64_t>();
  rootSize_ = keyOf(size);
}

Bytes BuiltMessage::onlySegment() {
  if (large_) return {};
  // Adopting external data adds a segment too.
  const auto segments = builder_.getSegmentsForOutput();
  return segments.size() == 1 ? segmentBytes(segments[0]) : Bytes();
}

void BuiltMessage::recycle() {
  if (!rewind_.possible() || !pool_.hasRoom()) {
    delete this;
    return;
  }
  std::memset(firstSegment(), 0, usedBytes());
  large_.reset();
  rewindToRoot();
  pool_.give(sizeClass_, this);
}

kj::Maybe<kj::Own<capnp::ClientHook>> BuiltMessage::extractCap(capnp::uint index) {
  return hookOf(large_ && index < large_->references.size() ? large_->references[index] : AnyRef());
}

capnp::uint BuiltMessage::injectCap(kj::Own<capnp::ClientHook>&& cap) {
  large().references.push_back(referenceOf(kj::mv(cap)));
  return static_cast<capnp::uint>(large_->references.size() - 1);
}

void BuiltMessage::dropCap(capnp::uint index) {
  if (large_ && index < large_->references.size()) large_->references[index] = {};
}

uint64_t BuiltMessage::attachedBytes() const {
  uint64_t total = 0;
  for (const Attachment& attachment : attachments()) {
    const bool staged =
        attachment.more && (attachment.more->pieces.empty() || attachment.more->kind != nullptr);
    total += staged ? std::min<uint64_t>(attachment.size(), Staging::kSlotBytes) : attachment.size();
  }
  return total;
}

BuiltMessage::Large& BuiltMessage::large() {
  if (!large_) large_ = std::make_unique<Large>();
  return *large_;
}

kj::ArrayPtr<capnp::word> BuiltMessage::Builder::allocateSegment(capnp::uint minimumWords) {
  if (!std::exchange(hasFirst_, true))
    return wordsOf(owner_->firstSegment(), SizeHint::bytesOf(owner_->sizeClass_));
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

const BulkName& BuiltMessage::attach(SharedBuffer data, bool owned, uint64_t token) {
  if (data.kind() != nullptr) return attach(BulkSource(std::span(&data, 1)).take(), token);
  const Status status = checkHostMemory(loop_, Source(data.bytes()));
  return add({std::move(data), owned}, status, token);
}

const BulkName& BuiltMessage::attach(BulkData data, uint64_t token) {
  prepareSource(loop_, data, Hold::Later);
  const auto more = std::make_shared<const BulkData>(std::move(data));
  return add({{}, !more->lent, more}, more->status, token);
}

const BulkName& BuiltMessage::add(Attachment attachment, const Status& status, uint64_t token) {
  large().borrows |= !attachment.owned;
  large_->attachments.push_back(std::move(attachment));
  if (!status && large_->status)
    large_->status = status.error().withContext(concat("bulk field ", large_->attachments.size()));
  if (large_->id == 0) large_->id = token;
  return large_->names.emplace_front(BulkName{large_->attachments.size(), large_->id});
}

Status BuiltMessage::ownAttachments() {
  if (!large_) return {};
  if (!large_->status) return large_->status;
  for (Attachment& attachment : large_->attachments) {
    if (attachment.owned) continue;
    if (attachment.more && attachment.more->gate) {
      return Error(
          ErrorCode::InvalidArgument,
          "a one-way or streaming call copies lent memory at once, which it cannot do from a device or "
          "from a tee; attach Buffers, or give it an owner");
    }
    Result<Buffer> copy = loop_.buffers().allocate(attachment.size());
    if (!copy) return copy.error();
    if (Status status = SourceCursor(attachment.memory()).copy(copy->bytes()); !status) return status;
    attachment = {*std::move(copy), true};
  }
  large_->borrows = false;
  return {};
}

Status BuiltMessage::sealLarge(ByteVector encodedReferences) {
  const auto segments = builder_.getSegmentsForOutput();
  if (!large().status) return large_->status;
  for (const Attachment& attachment : large_->attachments) {
    if (!attachment.more || !attachment.more->gate) continue;
    if (Status status = attachment.more->gate->hold(); !status) return status;
  }
  if (segments.size() == 1 && !hasReferences()) {
    large_->payload = segmentBytes(segments[0]);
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
  if (hasReferences())
    large_->segments.emplace_back(large_->encodedReferences = std::move(encodedReferences));
  large_->payload = std::span<const Bytes>(large_->segments);
  return {};
}

}  // namespace errand::detail
