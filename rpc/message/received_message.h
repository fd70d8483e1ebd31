#pragma once

#include <errand/protocols/receive/arrival.h>
#include <errand/rpc/bulk.h>
#include <errand/rpc/message/message_shape.h>
#include <errand/rpc/message/small_reader.h>
#include <errand/rpc/references/table.h>

namespace errand::detail {

/// Parameters or results, in memory that no peer can write, and their bulk fields.
class ReceivedMessage : Immovable {
 public:
  /// Takes the payload and attachments.  If the payload is
  /// still `arriving()` afterwards, the listener hears how that ends. Nothing is taken if this fails.
  Status accept(Loop& loop, SmallReader::Pool& pool, Arrival& arrival, const MessageShape& shape,
                Parcel::Listener& listener) {
    const uint64_t sizeBytes = arrival.payloadBytes;
    if (sizeBytes > SmallReader::kMaxBytes || sizeBytes % 8 != 0 || !arrival.isWhole() || !shape.isPlain() ||
        !arrival.attachments().empty()) [[unlikely]] {
      return acceptLarge(loop, arrival, shape, listener);
    }
    if (sizeBytes > 0) small_ = SmallReader::make(pool, arrival.payload());
    return {};
  }

  bool arriving() const { return large_ && large_->payload && !large_->payload->ended(); }
  /// Once the payload is here, and before the sender is answered.
  void takeReferences(Session& from) {
    if (large_) [[unlikely]]
      large_->references = decodeReferences(from, large_->encodedReferences);
  }
  /// Stops the payload arriving, and declines the bulk fields that nobody has taken.
  void abort(const Error& why);
  void declineBulks() {
    if (large_) large_->bulks.clear();
  }

  /// Validation is lazy, so this and every getter can throw.
  capnp::AnyPointer::Reader root() { return small_ ? small_->root() : largeRoot(); }
  capnp::_::StructReader rootStruct() { return small_ ? small_->rootStruct() : structAt(largeRoot()); }
  /// Moves a bulk field out. Throws if the message has no such slot.
  IncomingBulk takeBulk(Scheduler& scheduler, uint32_t slot);
  /// Null if it has been taken, or if there is no such slot.
  Parcel* bulk(uint32_t slot) const;

 private:
  /// It comes from the loop's pool, so that a message of a few kilobytes allocates nothing either.
  struct Large final : capnp::_::CapTableReader {
    kj::Maybe<kj::Own<capnp::ClientHook>> extractCap(capnp::uint index) override;

    BlockPool* pool = nullptr;
    Block block;
    Buffer buffer;
    Bytes whole;
    Bytes encodedReferences;
    ReferenceTable references;
    std::vector<Bytes> segments;
    std::optional<SegmentReader> reader;
    std::unique_ptr<Parcel> payload;
    std::vector<std::unique_ptr<Parcel>> bulks;
    std::vector<uint64_t> bulkBytes;
  };
  struct Destroy {
    void operator()(Large* large) const;
  };

  Status acceptLarge(Loop& loop, Arrival& arrival, const MessageShape& shape, Parcel::Listener& listener);
  capnp::AnyPointer::Reader largeRoot();

  SmallReader::Handle small_;
  std::unique_ptr<Large, Destroy> large_;
};

}  // namespace errand::detail
