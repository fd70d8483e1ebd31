#pragma once

#include <errand/protocols/receive/arrival.h>
#include <errand/rpc/bulk.h>
#include <errand/rpc/message/small_reader.h>

namespace errand::detail {

/// Parameters or results, in memory that no peer can write, and their bulk fields.
class ReceivedMessage : Immovable {
 public:
  /// Takes the payload and attachments. `segmentTable` is the header field of that name. If the payload is
  /// still `arriving()` afterwards, the listener hears how that ends. Nothing is taken if this fails.
  Status accept(Loop& loop, SmallReader::Pool& pool, Arrival& arrival, Bytes segmentTable,
                Parcel::Listener& listener) {
    const uint64_t sizeBytes = arrival.payloadBytes;
    if (sizeBytes > SmallReader::kMaxBytes || sizeBytes % 8 != 0 || !arrival.isWhole() ||
        !segmentTable.empty() || !arrival.attachments().empty()) [[unlikely]] {
      return acceptLarge(loop, arrival, segmentTable, listener);
    }
    if (sizeBytes > 0) small_ = SmallReader::make(pool, arrival.payload());
    return {};
  }

  bool arriving() const { return large_ && large_->payload && !large_->payload->ended(); }
  /// Stops the payload arriving, and declines the bulk fields that nobody has taken.
  void abort(const Error& why);
  void declineBulks() {
    if (large_) large_->bulks.clear();
  }

  /// Validation is lazy, so this and every getter can throw.
  capnp::AnyPointer::Reader root() { return small_ ? small_->root() : largeRoot(); }
  /// Moves a bulk field out. Throws if the message has no such slot.
  IncomingBulk takeBulk(Scheduler& scheduler, uint32_t slot);
  /// Null if it has been taken, or if there is no such slot.
  Parcel* bulk(uint32_t slot) const;

 private:
  /// It comes from the loop's pool, so that a message of a few kilobytes allocates nothing either.
  struct Large {
    BlockPool* pool = nullptr;
    Block block;
    Buffer buffer;
    Bytes whole;
    std::vector<Bytes> segments;
    std::optional<SegmentReader> reader;
    std::unique_ptr<Parcel> payload;
    std::vector<std::unique_ptr<Parcel>> bulks;
    std::vector<uint64_t> bulkBytes;
  };
  struct Destroy {
    void operator()(Large* large) const;
  };

  Status acceptLarge(Loop& loop, Arrival& arrival, Bytes segmentTable, Parcel::Listener& listener);
  capnp::AnyPointer::Reader largeRoot();

  SmallReader::Handle small_;
  std::unique_ptr<Large, Destroy> large_;
};

}  // namespace errand::detail
