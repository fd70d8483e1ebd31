#pragma once

#include <errand/rpc/bulk.h>
#include <errand/rpc/message/arriving_message.h>
#include <errand/rpc/message/small_reader.h>
#include <errand/transport/loop.h>

#include <bit>
#include <memory>
#include <optional>
#include <vector>

namespace errand::detail {

/// Parameters or results, in memory that no peer can write, and their bulk fields.
class ReceivedMessage : Immovable {
 public:
  /// Whether a message of one segment, and nothing else, can be taken by `acceptSmall`.
  static bool isSmall(uint64_t sizeBytes) {
    // Whole words, and fewer than the limit.
    static_assert(std::has_single_bit(SmallReader::kMaxBytes));
    return isLikely((sizeBytes & ~(SmallReader::kMaxBytes - kWordBytes)) == 0);
  }
  /// These replace any small message that it has.
  void acceptSmall(SmallReader::Pool& pool, Bytes message) {
    if (isLikely(small_ && small_->size() == message.size())) return small_->refill(message);
    replaceSmall(pool, message);
  }

  /// Whether `accept` finds the memory for what is to be fetched, or leaves that to `fetch`.
  enum class Allocation : uint8_t { Now, Later };
  /// Takes any other message, or fails and takes nothing. It is then `arriving` until `fetch` or `abort` has
  /// been called, and the listener has heard once how that ended.
  Status accept(Loop& loop, ArrivingMessage& message, PayloadSource::Listener& listener,
                Allocation allocation);
  /// The listener may hear within this call.
  void fetch() { large_->fetch(); }
  bool arriving() const { return large_ && large_->partsDue > 0; }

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
  size_t bulkCount() const { return large_ ? large_->bulks.size() : 0; }
  /// 0 for a field that is not set. Throws if the field is not of this message.
  uint32_t slotOf(BulkName name) const;
  /// Moves a bulk field out. Throws likewise.
  IncomingBulk takeBulk(Scheduler& scheduler, BulkName name, TimePoint deadline);
  bool hasRelayedBulk() const;
  /// Null if it has been taken, or if there is no such slot.
  PayloadSource* bulk(uint32_t slot) const;
  /// Where the bytes of a field that exists are, if they were fetched in advance.
  Buffer& prefetched(uint32_t slot) const { return large_->bulks[slot - 1].fetched; }

 private:
  struct BulkField {
    uint64_t sizeBytes = 0;
    std::unique_ptr<PayloadSource> source{};
    Buffer fetched{};
  };

  /// It comes from the loop's pool, so that a message of a few kilobytes allocates nothing either.
  struct Large final : capnp::_::CapTableReader, PayloadSource::Listener {
    kj::Maybe<kj::Own<capnp::ClientHook>> extractCap(capnp::uint index) override;
    Status allocatePayload();
    Status allocateBulks();
    Status readSegmentTable(Bytes table);
    void expect(std::unique_ptr<PayloadSource> part);
    void fetch();
    void onReceiveEnded(const Status& status) override;
    [[gnu::noinline]] void declineBulks();

    Loop* loop = nullptr;
    uint64_t sizeBytes = 0;
    uint64_t bodyBytes = 0;  // The segments. The table of references follows them.
    Block block;
    Buffer buffer;
    MutableBytes payload;
    std::unique_ptr<ReferenceSource> referenceSource;
    ReferenceTable references;
    std::vector<uint32_t> segmentWords;
    std::vector<Bytes> segments;
    Bytes onlySegment;
    std::optional<SegmentReader> reader;
    uint64_t id = 0;
    std::vector<BulkField> bulks;
    // The parts that the message cannot do without: its payload, unless that came whole, and then any bulk
    // fields that are fetched first. They come after their destinations, and so are destroyed first.
    std::vector<std::unique_ptr<PayloadSource>> parts;
    bool payloadIsPart = false;
    bool fetchesBulks = false;
    bool aborted = false;
    bool awaitsFetch = true;  // This counts as one more part that is due.
    size_t partsDue = 1;
    Status outcome;
    PayloadSource::Listener* listener = nullptr;
  };
  struct Destroy {
    [[gnu::noinline]] void operator()(Large* large) const;
  };

  [[gnu::noinline]] void replaceSmall(SmallReader::Pool& pool, Bytes message);
  [[gnu::noinline]] capnp::AnyPointer::Reader largeRoot();

  SmallReader::Handle small_;
  std::unique_ptr<Large, Destroy> large_;
};

}  // namespace errand::detail
