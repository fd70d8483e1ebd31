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

Status ReceivedMessage::acceptLarge(Loop& loop, Arrival& arrival, const MessageShape& shape,
                                    PayloadReceive::Listener& listener, Fetching fetching) {
  if (arrival.payloadBytes > loop.options().maxMessageBytes) {
    return tooLarge(arrival.payloadBytes, "maxMessageBytes", loop.options().maxMessageBytes);
  }
  if ((arrival.payloadBytes | shape.referenceBytes) % kWordBytes != 0 ||
      shape.referenceBytes > arrival.payloadBytes)
    return malformed();
  std::unique_ptr<Large, Destroy> large(loop.blocks().make<Large>());
  large->loop = &loop;
  large->listener = &listener;
  large->id = shape.id;
  if (arrival.isWhole()) {
    large->block = Block(loop.blocks(), arrival.payloadBytes);
    large->whole = large->block.bytes();
    copyBytes(large->block.data(), arrival.payload());
  } else {
    auto buffer = loop.buffers().allocatePrivate(arrival.payloadBytes);
    if (!buffer) return buffer.error();
    large->buffer = *std::move(buffer);
    large->whole = large->buffer.bytes();
  }
  large->encodedReferences = large->whole.last(shape.referenceBytes);
  large->whole = large->whole.first(large->whole.size() - shape.referenceBytes);
  if (!shape.segmentWords.empty()) {
    ByteReader table(shape.segmentWords);
    ByteReader body(large->whole);
    while (!table.rest().empty()) large->segments.push_back(body.take(table.read<uint32_t>() * kWordBytes));
    if (!table.ok() || !body.ok() || !body.rest().empty() || large->segments.size() > wire::kMaxSegments ||
        large->segments[0].empty()) {
      return malformed();
    }
  }
  for (const auto& attachment : arrival.attachments()) {
    BulkField& field = large->bulks.emplace_back(BulkField{attachment->size()});
    if (fetching == Fetching::OnDemand) continue;
    auto buffer = loop.buffers().allocatePrivate(field.sizeBytes);
    if (!buffer) return buffer.error();
    field.fetched = *std::move(buffer);
  }

  large_ = std::move(large);
  if (fetching == Fetching::BeforeAck) arrival.deferAck(true);
  if (!arrival.isWhole()) large_->receive(arrival.takePayload(), large_->buffer.bytes());
  auto field = large_->bulks.begin();
  for (auto& attachment : arrival.takeAttachments()) {
    if (fetching == Fetching::OnDemand) {
      field->incoming = std::move(attachment);
    } else {
      large_->receive(std::move(attachment), field->fetched.bytes());
    }
    ++field;
  }
  return {};
}

void ReceivedMessage::Large::receive(std::unique_ptr<PayloadReceive> part, MutableBytes destination) {
  part->receive(destination);
  if (part->ended()) return;
  parts.emplace_back(std::move(part))->setListener(this);
  ++partsDue;
}

void ReceivedMessage::Large::onReceiveEnded(const Status& status) {
  if (!status && outcome) {
    outcome = status;
    for (const auto& part : parts) part->abort(outcome.error());
  }
  // Last, and from a copy, since the listener may destroy this.
  if (--partsDue == 0) listener->onReceiveEnded(Status(outcome));
}

void ReceivedMessage::Large::declineBulks() {
  for (BulkField& field : bulks) {
    field.incoming.reset();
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
  if (!large_ || large_->whole.empty()) return {};
  if (!large_->reader) {
    const auto segments =
        large_->segments.empty() ? std::span(&large_->whole, 1) : std::span(large_->segments);
    const uint64_t maxDepth = large_->loop->options().maxNestingDepth;
    checkTraversal(segments, maxDepth);
    large_->reader.emplace(segments, maxDepth);
  }
  using Helpers = capnp::_::PointerHelpers<capnp::AnyPointer>;
  return Helpers::get(
      Helpers::getInternalReader(large_->reader->getRoot<capnp::AnyPointer>()).imbue(large_.get()));
}

kj::Maybe<kj::Own<capnp::ClientHook>> ReceivedMessage::Large::extractCap(capnp::uint index) {
  return hookOf(index < references.size() ? references[index].get() : nullptr);
}

PayloadReceive* ReceivedMessage::bulk(uint32_t slot) const {
  return large_ && slot >= 1 && slot <= large_->bulks.size() ? large_->bulks[slot - 1].incoming.get()
                                                             : nullptr;
}

uint32_t ReceivedMessage::slotOf(BulkName name) const {
  name.requireIn(id(), large_ ? large_->bulks.size() : 0);
  return static_cast<uint32_t>(name.slot);
}

IncomingBulk ReceivedMessage::takeBulk(Scheduler& scheduler, BulkName name) {
  const uint32_t slot = slotOf(name);
  if (slot == 0) return {scheduler, nullptr, {}, 0};
  BulkField& field = large_->bulks[slot - 1];
  return {scheduler, std::move(field.incoming), std::move(field.fetched), field.sizeBytes};
}

}  // namespace errand::detail
