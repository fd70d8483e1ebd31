#include <errand/rpc/message/received_message.h>

#include <errand/rpc/message/wire.h>
#include <errand/rpc/references/hooks.h>
#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand::detail {
namespace {

Error malformed() { return {ErrorCode::Protocol, "the message's segments do not add up to its size"}; }

}  // namespace

void ReceivedMessage::Destroy::operator()(Large* large) const { large->pool->destroy(large); }

Status ReceivedMessage::acceptLarge(Loop& loop, Arrival& arrival, const MessageShape& shape,
                                    Parcel::Listener& listener) {
  if (arrival.payloadBytes > loop.options().maxMessageBytes) {
    return tooLarge(arrival.payloadBytes, "maxMessageBytes", loop.options().maxMessageBytes);
  }
  if ((arrival.payloadBytes | shape.referenceBytes) % kWordBytes != 0 ||
      shape.referenceBytes > arrival.payloadBytes)
    return malformed();
  std::unique_ptr<Large, Destroy> large(loop.blocks().make<Large>());
  large->pool = &loop.blocks();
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
  large_ = std::move(large);
  large_->bulks = arrival.takeAttachments();
  for (const auto& bulk : large_->bulks) large_->bulkBytes.push_back(bulk->size());
  if (!arrival.isWhole()) {
    large_->payload = arrival.takePayload();
    large_->payload->receive(large_->buffer.bytes());
    large_->payload->setListener(&listener);
  }
  return {};
}

void ReceivedMessage::abort(const Error& why) {
  declineBulks();
  if (arriving()) large_->payload->abort(why);
}

capnp::AnyPointer::Reader ReceivedMessage::largeRoot() {
  // A handler that never touched its results sends nothing, which reads as their defaults.
  if (!large_ || large_->whole.empty()) return {};
  if (!large_->reader) {
    large_->reader.emplace(large_->segments.empty() ? std::span(&large_->whole, 1)
                                                    : std::span(large_->segments));
  }
  using Helpers = capnp::_::PointerHelpers<capnp::AnyPointer>;
  return Helpers::get(
      Helpers::getInternalReader(large_->reader->getRoot<capnp::AnyPointer>()).imbue(large_.get()));
}

kj::Maybe<kj::Own<capnp::ClientHook>> ReceivedMessage::Large::extractCap(capnp::uint index) {
  return hookOf(index < references.size() ? references[index].get() : nullptr);
}

Parcel* ReceivedMessage::bulk(uint32_t slot) const {
  return large_ && slot >= 1 && slot <= large_->bulks.size() ? large_->bulks[slot - 1].get() : nullptr;
}

IncomingBulk ReceivedMessage::takeBulk(Scheduler& scheduler, uint32_t slot) {
  if (slot == 0) return {scheduler, nullptr, 0};
  if (!large_ || slot > large_->bulkBytes.size()) {
    raiseMisuse("the bulk field names no data in this message; a field must be set from attach()");
  }
  return {scheduler, bulk(slot) != nullptr ? std::move(large_->bulks[slot - 1]) : nullptr,
          large_->bulkBytes[slot - 1]};
}

}  // namespace errand::detail
