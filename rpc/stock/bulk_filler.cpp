#include <errand/rpc/stock/bulk_filler.h>

#include <errand/rpc/task.h>
#include <errand/transport/base/text.h>

#include <cstring>

namespace errand::detail::stock {
namespace {

// An Errand.Bulk, and the most that padding and far pointers add to one.
constexpr size_t kNameWords = 2, kOverheadBytes = 8 * kWordBytes;
constexpr uint64_t kMaxDataBytes = (1 << 29) - 1;

}  // namespace

kj::ArrayPtr<capnp::word> BulkFiller::Builder::allocateSegment(capnp::uint minimumWords) {
  std::vector<uint64_t>& words = added_.emplace_back(std::max<size_t>(minimumWords, moreWords_));
  return {reinterpret_cast<capnp::word*>(words.data()), words.size()};
}

BulkFiller::BulkFiller(Loop& loop, BuiltMessage& message, std::function<void()> onDone)
    : loop_(loop), copy_(message), messageId_(message.shape().id), sizeBytes_(copy_.sizeBytes()) {
  try {
    start(message);
  } catch (...) {
    status_ = describeException();
  }
  if (!done()) onDone_ = std::move(onDone);
}

void BulkFiller::start(BuiltMessage& message) {
  for (const Attachment& attachment : message.attachments()) {
    attachments_.emplace_back(attachment);
    sizeBytes_ += attachment.size() + kOverheadBytes;
  }
  checkSize(sizeBytes_, copy_.references.size(), loop_.options()).value();
  if (sizeBytes_ > kMaxDataBytes) raise(tooLarge(sizeBytes_, "what a Data field can hold", kMaxDataBytes));
  copy_.keep();
  std::vector<capnp::MessageBuilder::SegmentInit> segments;
  for (const Bytes& segment : copy_.segments()) {
    auto* words = reinterpret_cast<capnp::word*>(const_cast<std::byte*>(segment.data()));
    segments.push_back({{words, segment.size() / kWordBytes}, segment.size() / kWordBytes});
  }
  builder_.emplace(kj::arrayPtr(segments.data(), segments.size()),
                   (sizeBytes_ - copy_.sizeBytes()) / kWordBytes);
  visit(builder_->getRoot<capnp::AnyPointer>());
  attachments_.clear();
}

// There is no schema here, so a field is known by the message's id, which is random.
uint64_t BulkFiller::slotOf(capnp::AnyStruct::Builder candidate) const {
  const kj::ArrayPtr<kj::byte> data = candidate.getDataSection();
  if (data.size() != kNameWords * kWordBytes) return 0;
  ByteReader name(std::as_bytes(std::span(data.begin(), data.size())));
  const auto slot = name.read<uint64_t>();
  return name.read<uint64_t>() == messageId_ && slot <= attachments_.size() ? slot : 0;
}

void BulkFiller::visit(capnp::AnyPointer::Builder pointer) {
  if (pointer.isList()) return visitElements(pointer.getAs<capnp::AnyList>());
  if (!pointer.isStruct()) return;
  auto found = pointer.getAs<capnp::AnyStruct>();
  if (const uint64_t slot = slotOf(found)) return fill(pointer.initAsAnyStruct(kNameWords, 1), slot);
  for (auto field : found.getPointerSection()) visit(field);
}

void BulkFiller::visitElements(capnp::AnyList::Builder list) {
  if (list.getElementSize() == capnp::ElementSize::POINTER) {
    for (auto element : list.as<capnp::List<capnp::AnyPointer>>()) visit(element);
  } else if (list.getElementSize() == capnp::ElementSize::INLINE_COMPOSITE) {
    for (auto element : list.as<capnp::List<capnp::AnyStruct>>()) {
      if (const uint64_t slot = slotOf(element)) {
        fill(element, slot);
        continue;
      }
      for (auto field : element.getPointerSection()) visit(field);
    }
  }
}

void BulkFiller::fill(capnp::AnyStruct::Builder field, uint64_t slot) {
  if (!attachments_[slot - 1]) raiseMisuse("two bulk fields name the same data; attach it once for each");
  if (field.getPointerSection().size() == 0)
    raiseMisuse("a list of bulk fields was built with an errand.capnp that has no `bytes`");
  Attachment attachment = *std::exchange(attachments_[slot - 1], std::nullopt);
  std::memset(field.getDataSection().begin(), 0, kNameWords * kWordBytes);
  auto bytes = field.getPointerSection()[0].initAs<capnp::Data>(attachment.size());
  if (bytes.size() == 0) return;
  ++reading_;
  LocalSource& source = sources_.emplace_back(loop_, std::move(attachment));
  source.setListener(this);
  source.receive(std::as_writable_bytes(std::span(bytes.begin(), bytes.size())));
}

void BulkFiller::onReceiveEnded(const Status& status) {
  --reading_;
  if (status_) status_ = status;
  if (done() && onDone_) loop_.atTurnEnd(*this);
}

Result<Payload> BulkFiller::take() {
  if (!status_) return status_.error();
  std::vector<Bytes> segments;
  for (const auto& segment : builder_->getSegmentsForOutput())
    segments.push_back(std::as_bytes(std::span(segment.begin(), segment.size())));
  Payload filled(segments);
  filled.references = std::move(copy_.references);
  return filled;
}

}  // namespace errand::detail::stock
