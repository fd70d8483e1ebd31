#include <errand/rpc/message/received_message.h>

#include <errand/rpc/message/wire.h>
#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand::detail {
namespace {

constexpr size_t kWordBytes = sizeof(capnp::word);

// Every getter call is charged against the limit, so it must grow with the message.
capnp::ReaderOptions readerOptions(size_t sizeBytes) {
  capnp::ReaderOptions options;
  options.traversalLimitInWords += 8 * (sizeBytes / kWordBytes);
  return options;
}

Error malformed() { return {ErrorCode::Protocol, "the message's segments do not add up to its size"}; }

}  // namespace

ReceivedMessage::Reader::Reader(const ReceivedMessage& message)
    : MessageReader(readerOptions(message.bytes_.size())), message_(message) {}

kj::ArrayPtr<const capnp::word> ReceivedMessage::Reader::getSegment(capnp::uint id) {
  Bytes segment = id == 0 ? message_.bytes_ : Bytes();
  if (message_.large_ && !message_.large_->segments.empty()) {
    segment = id < message_.large_->segments.size() ? message_.large_->segments[id] : Bytes();
  }
  return {reinterpret_cast<const capnp::word*>(segment.data()), segment.size() / kWordBytes};
}

Status ReceivedMessage::accept(Loop& loop, Arrival& arrival, Bytes segmentTable, Parcel::Listener& listener) {
  if (arrival.payloadBytes > loop.options().maxMessageBytes) [[unlikely]] {
    return tooLarge(arrival.payloadBytes, "maxMessageBytes", loop.options().maxMessageBytes);
  }
  if (arrival.payloadBytes % kWordBytes != 0) [[unlikely]]
    return malformed();
  if (arrival.isWhole()) [[likely]] {
    block_ = Block(loop.blocks(), arrival.payloadBytes);
    bytes_ = block_.bytes();
    copyBytes(block_.data(), arrival.payload());
    if (segmentTable.empty() && arrival.attachments().empty()) [[likely]]
      return {};
  }
  return acceptLarge(loop, arrival, segmentTable, listener);
}

Status ReceivedMessage::acceptLarge(Loop& loop, Arrival& arrival, Bytes segmentTable,
                                    Parcel::Listener& listener) {
  auto large = std::make_unique<Large>();
  if (!arrival.isWhole()) {
    auto buffer = loop.buffers().allocate(arrival.payloadBytes);
    if (!buffer) return buffer.error();
    large->buffer = *std::move(buffer);
    bytes_ = large->buffer.bytes();
  }
  if (!segmentTable.empty()) {
    ByteReader table(segmentTable);
    ByteReader body(bytes_);
    while (!table.rest().empty()) large->segments.push_back(body.take(table.read<uint32_t>() * kWordBytes));
    if (!table.ok() || !body.ok() || !body.rest().empty() || large->segments.size() > wire::kMaxSegments) {
      return malformed();
    }
  }
  large_ = std::move(large);
  large_->bulks = arrival.takeAttachments();
  for (const auto& bulk : large_->bulks) large_->bulkBytes.push_back(bulk->size());
  if (!arrival.isWhole()) {
    large_->payload = arrival.takePayload();
    large_->payload->receive(bytes_);
    large_->payload->setListener(&listener);
  }
  return {};
}

void ReceivedMessage::abort(const Error& why) {
  declineBulks();
  if (arriving()) large_->payload->abort(why);
}

capnp::AnyPointer::Reader ReceivedMessage::root() {
  // A handler that never touched its results sends nothing, which reads as their defaults.
  if (bytes_.empty()) return {};
  if (!reader_) reader_.emplace(*this);
  return reader_->getRoot<capnp::AnyPointer>();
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
