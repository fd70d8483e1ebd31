#pragma once

#include <errand/protocols/receive/arrival.h>
#include <errand/rpc/bulk.h>

#include <capnp/message.h>

namespace errand::detail {

/// Parameters or results, in memory that no peer can write, and their bulk fields.
class ReceivedMessage : Immovable {
 public:
  /// Takes the payload and attachments. `segmentTable` is the header field of that name. If the payload is
  /// still `arriving()` afterwards, the listener hears how that ends. Nothing is taken if this fails.
  Status accept(Loop& loop, Arrival& arrival, Bytes segmentTable, Parcel::Listener& listener);

  bool arriving() const { return large_ && large_->payload && !large_->payload->ended(); }
  /// Stops the payload arriving, and declines the bulk fields that nobody has taken.
  void abort(const Error& why);
  void declineBulks() {
    if (large_) large_->bulks.clear();
  }

  /// Validation is lazy, so this and every getter can throw.
  capnp::AnyPointer::Reader root();
  /// Moves a bulk field out. Throws if the message has no such slot.
  IncomingBulk takeBulk(Scheduler& scheduler, uint32_t slot);
  /// Null if it has been taken, or if there is no such slot.
  Parcel* bulk(uint32_t slot) const;

 private:
  class Reader final : public capnp::MessageReader {
   public:
    explicit Reader(const ReceivedMessage& message);
    ~Reader() noexcept override {}  // NOLINT(modernize-use-equals-default): the base's may throw.

   private:
    kj::ArrayPtr<const capnp::word> getSegment(capnp::uint id) override;
    const ReceivedMessage& message_;
  };

  /// What a small message does without.
  struct Large {
    Buffer buffer;
    std::vector<Bytes> segments;
    std::unique_ptr<Parcel> payload;
    std::vector<std::unique_ptr<Parcel>> bulks;
    std::vector<uint64_t> bulkBytes;
  };

  Status acceptLarge(Loop& loop, Arrival& arrival, Bytes segmentTable, Parcel::Listener& listener);

  Block block_;
  MutableBytes bytes_;
  std::unique_ptr<Large> large_;
  std::optional<Reader> reader_;
};

}  // namespace errand::detail
