#include <errand/rpc/message/received_message.h>

#include <errand/rpc/message/traversal.h>
#include <errand/rpc/message/wire.h>
#include <errand/rpc/references/hooks.h>
#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand::detail {
namespace {

Error malformed() { return {ErrorCode::Protocol, "the message's segments do not add up to its size"}; }

}  // namespace

void ReceivedMessage::Destroy::operator()(Large* large) const { large->loop->blocks().destroy(large); }

[[gnu::hot]] void ReceivedMessage::replaceSmall(SmallReader::Pool& pool, Bytes message) {
  small_ = message.empty() ? nullptr : SmallReader::make(pool, message);
}

Status ReceivedMessage::accept(Loop& loop, ArrivingMessage& message, PayloadSource::Listener& listener,
                               Allocation allocation) {
  if (message.sizeBytes > loop.options().maxMessageBytes)
    return tooLarge(message.sizeBytes, "maxMessageBytes", loop.options().maxMessageBytes);
  if ((message.sizeBytes | message.shape.referenceBytes) % kWordBytes != 0 ||
      message.shape.referenceBytes > message.sizeBytes)
    return malformed();

  std::unique_ptr<Large, Destroy> large(loop.blocks().make<Large>());
  large->loop = &loop;
  large->listener = &listener;
  large->id = message.shape.id;
  large->sizeBytes = message.sizeBytes;
  large->bodyBytes = message.sizeBytes - message.shape.referenceBytes;
  large->fetchesBulks = message.fetchBulkFirst;
  if (Status status = large->readSegmentTable(message.shape.segmentWords); !status) return status;
  for (const uint64_t sizeBytes : message.attachmentBytes) large->bulks.push_back({sizeBytes});

  if (message.whole) {
    large->block = Block(loop.blocks(), message.sizeBytes);
    large->payload = large->block.bytes();
    copyBytes(large->payload.data(), *message.whole);
  } else if (!message.offered || allocation == Allocation::Now) {
    if (Status status = large->allocatePayload(); !status) return status;
  }
  if (allocation == Allocation::Now) {
    if (Status status = large->allocateBulks(); !status) return status;
  }

  small_.reset();
  large_ = std::move(large);
  large_->referenceSource = std::move(message.references);
  auto [payload, attachments] = message.takeParts();
  large_->payloadIsPart = payload != nullptr;
  if (payload) large_->expect(std::move(payload));
  for (size_t i = 0; i < attachments.size(); ++i) {
    if (large_->fetchesBulks) {
      large_->expect(std::move(attachments[i]));
    } else {
      large_->bulks[i].source = std::move(attachments[i]);
    }
  }
  // Bytes that come unasked would otherwise hold the link's credit.
  if (large_->payloadIsPart && !message.offered && large_->parts[0]->waiting())
    large_->parts[0]->receive(large_->payload);
  return {};
}

Status ReceivedMessage::Large::readSegmentTable(Bytes table) {
  if (table.empty()) return {};
  uint64_t totalWords = 0;
  ByteReader words(table);
  while (!words.rest().empty()) totalWords += segmentWords.emplace_back(words.read<uint32_t>());
  if (segmentWords.size() > wire::kMaxSegments) {
    return Error(ErrorCode::Protocol,
                 concat("a message can have ", wire::kMaxSegments, " segments, not ", segmentWords.size()));
  }
  const bool sound = words.ok() && totalWords * kWordBytes == bodyBytes && segmentWords[0] != 0;
  return sound ? Status() : malformed();
}

Status ReceivedMessage::Large::allocatePayload() {
  if (payload.size() == sizeBytes) return {};
  auto allocated = loop->buffers().allocatePrivate(sizeBytes);
  if (!allocated) return allocated.error();
  buffer = *std::move(allocated);
  payload = buffer.bytes();
  return {};
}

Status ReceivedMessage::Large::allocateBulks() {
  for (BulkField& field : bulks) {
    if (!fetchesBulks || field.fetched.size() == field.sizeBytes) continue;
    auto allocated = loop->buffers().allocatePrivate(field.sizeBytes);
    if (!allocated) return allocated.error();
    field.fetched = *std::move(allocated);
  }
  return {};
}

void ReceivedMessage::Large::expect(std::unique_ptr<PayloadSource> part) {
  PayloadSource& added = *parts.emplace_back(std::move(part));
  if (added.ended()) {
    if (outcome) outcome = added.status();
    return;
  }
  added.setListener(this);
  ++partsDue;
}

void ReceivedMessage::Large::fetch() {
  if (!std::exchange(awaitsFetch, false)) return;
  Status status = outcome ? allocatePayload() : outcome;
  if (status) status = allocateBulks();
  for (size_t i = 0; status && i < parts.size(); ++i) {
    const size_t first = payloadIsPart ? 1 : 0;
    if (parts[i]->waiting()) parts[i]->receive(i < first ? payload : bulks[i - first].fetched.bytes());
  }
  onReceiveEnded(status);
}

void ReceivedMessage::Large::onReceiveEnded(const Status& status) {
  if (!status) {
    if (outcome) outcome = status;
    if (std::exchange(awaitsFetch, false)) --partsDue;
    if (!std::exchange(aborted, true)) {
      for (const auto& part : parts) part->abort(outcome.error());
    }
  }
  if (--partsDue > 0) return;
  if (outcome && referenceSource) references = referenceSource->take(payload.subspan(bodyBytes));
  referenceSource.reset();
  // Last, and from a copy, since the listener may destroy this.
  listener->onReceiveEnded(Status(outcome));
}

void ReceivedMessage::Large::declineBulks() {
  for (BulkField& field : bulks) {
    field.source.reset();
    if (partsDue == 0) field.fetched = {};
  }
}

void ReceivedMessage::abort(const Error& why) {
  declineBulks();
  if (!arriving()) return;
  // As one more part, which fails.
  ++large_->partsDue;
  large_->onReceiveEnded(why);
}

capnp::AnyPointer::Reader ReceivedMessage::largeRoot() {
  // A handler that never touched its results sends nothing, which reads as their defaults.
  if (!large_ || large_->bodyBytes == 0) return {};
  if (!large_->reader) {
    large_->onlySegment = large_->payload.first(large_->bodyBytes);
    large_->segments.clear();
    ByteReader body(large_->onlySegment);
    for (const uint32_t words : large_->segmentWords)
      large_->segments.push_back(body.take(words * kWordBytes));
    const auto segments =
        large_->segments.empty() ? std::span(&large_->onlySegment, 1) : std::span(large_->segments);
    const uint64_t maxDepth = large_->loop->options().maxNestingDepth;
    checkTraversal(segments, maxDepth);
    large_->reader.emplace(segments, maxDepth);
  }
  using Helpers = capnp::_::PointerHelpers<capnp::AnyPointer>;
  return Helpers::get(
      Helpers::getInternalReader(large_->reader->getRoot<capnp::AnyPointer>()).imbue(large_.get()));
}

kj::Maybe<kj::Own<capnp::ClientHook>> ReceivedMessage::Large::extractCap(capnp::uint index) {
  return hookOf(index < references.size() ? references[index] : AnyRef());
}

PayloadSource* ReceivedMessage::bulk(uint32_t slot) const {
  return large_ && slot >= 1 && slot <= large_->bulks.size() ? large_->bulks[slot - 1].source.get() : nullptr;
}

uint32_t ReceivedMessage::slotOf(BulkName name) const {
  name.requireIn(id(), large_ ? large_->bulks.size() : 0);
  return static_cast<uint32_t>(name.slot);
}

bool ReceivedMessage::hasRelayedBulk() const {
  const auto relayed = [](const BulkField& field) { return field.source && field.source->relayed; };
  return large_ && std::ranges::any_of(large_->bulks, relayed);
}

IncomingBulk ReceivedMessage::takeBulk(Scheduler& scheduler, BulkName name, TimePoint deadline) {
  const uint32_t slot = slotOf(name);
  if (slot == 0) {
    // A copy, since the field may outlive its message.
    Buffer copy =
        name.bytes.empty() ? Buffer() : scheduler.loop().buffers().allocate(name.bytes.size()).value();
    copyBytes(copy.data(), name.bytes);
    return {scheduler, nullptr, std::move(copy), name.bytes.size(), deadline};
  }
  BulkField& field = large_->bulks[slot - 1];
  return {scheduler, std::move(field.source), std::move(field.fetched), field.sizeBytes, deadline};
}

}  // namespace errand::detail
