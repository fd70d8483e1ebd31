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
  /// Whether bulk fields wait for somebody to ask for them, or are fetched before the sender has its ack.
  enum class Fetching : uint8_t { OnDemand, BeforeAck };

  /// Takes the payload and attachments. If the message is still `arriving()` afterwards, the listener hears
  /// once how that ends. Nothing is taken if this fails.
  Status accept(Loop& loop, SmallReader::Pool& pool, Arrival& arrival, const MessageShape& shape,
                PayloadReceive::Listener& listener, Fetching fetching = Fetching::OnDemand) {
    if (!isSmall(arrival) || !shape.isPlain()) return acceptLarge(loop, arrival, shape, listener, fetching);
    clearSmall();
    acceptSmall(pool, arrival);
    return {};
  }
  static bool isSmall(const Arrival& arrival) {
    return isLikely(arrival.payloadBytes <= SmallReader::kMaxBytes) &&
           isLikely(arrival.payloadBytes % 8 == 0) && isLikely(arrival.isWhole()) &&
           !arrival.hasAttachments();
  }
  /// For a small one of plain shape, while this is empty.
  void acceptSmall(SmallReader::Pool& pool, const Arrival& arrival) {
    if (arrival.payloadBytes > 0) [[likely]]
      std::construct_at(&small_, SmallReader::make(pool, arrival.payload()));
  }

  void clearSmall() { small_.reset(); }

  bool isLarge() const { return static_cast<bool>(large_); }
  bool arriving() const { return large_ && large_->partsDue > 0; }
  /// Once the payload is here, and before the sender is answered.
  void takeReferences(Session& from) {
    if (large_) [[unlikely]]
      large_->takeReferences(from);
  }
  /// Stops the message arriving, and declines the bulk fields that nobody has taken.
  [[gnu::cold, gnu::noinline]] void abort(const Error& why);
  void declineBulks() {
    if (large_) [[unlikely]]
      large_->declineBulks();
  }

  /// Validation is lazy, so this and every getter can throw.
  capnp::AnyPointer::Reader root() { return small_ ? small_->root() : largeRoot(); }
  capnp::_::StructReader rootStruct() {
    if (!small_) [[unlikely]]
      return structAt(largeRoot());
    return small_->rootStruct();
  }
  /// What its bulk fields call it.
  uint64_t id() const { return large_ ? large_->id : 0; }
  /// 0 for a field that is not set. Throws if the field is not of this message.
  uint32_t slotOf(BulkName name) const;
  /// Moves a bulk field out. Throws likewise.
  IncomingBulk takeBulk(Scheduler& scheduler, BulkName name);
  /// Null if it has been taken, or if there is no such slot.
  PayloadReceive* bulk(uint32_t slot) const;

 private:
  struct BulkField {
    uint64_t sizeBytes = 0;
    std::unique_ptr<PayloadReceive> incoming{};
    Buffer fetched{};
  };

  /// It comes from the loop's pool, so that a message of a few kilobytes allocates nothing either.
  struct Large final : capnp::_::CapTableReader, PayloadReceive::Listener {
    kj::Maybe<kj::Own<capnp::ClientHook>> extractCap(capnp::uint index) override;
    [[gnu::noinline]] void takeReferences(Session& from) {
      references = decodeReferences(from, encodedReferences);
    }
    [[gnu::noinline]] void declineBulks();
    void receive(std::unique_ptr<PayloadReceive> part, MutableBytes destination);
    void onReceiveEnded(const Status& status) override;

    Loop* loop = nullptr;
    Block block;
    Buffer buffer;
    Bytes whole;
    Bytes encodedReferences;
    ReferenceTable references;
    std::vector<Bytes> segments;
    std::optional<SegmentReader> reader;
    uint64_t id = 0;
    std::vector<BulkField> bulks;

    // The parts that the message cannot do without. They come after their destinations, and so go first.
    std::vector<std::unique_ptr<PayloadReceive>> parts;
    size_t partsDue = 0;
    Status outcome;
    PayloadReceive::Listener* listener = nullptr;
  };
  struct Destroy {
    [[gnu::noinline]] void operator()(Large* large) const;
  };

  [[gnu::noinline]] Status acceptLarge(Loop& loop, Arrival& arrival, const MessageShape& shape,
                                       PayloadReceive::Listener& listener, Fetching fetching);
  [[gnu::noinline]] capnp::AnyPointer::Reader largeRoot();

  SmallReader::Handle small_;
  std::unique_ptr<Large, Destroy> large_;
};

}  // namespace errand::detail
