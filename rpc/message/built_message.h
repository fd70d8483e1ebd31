#pragma once

#include <errand/protocols/send/send.h>
#include <errand/rpc/message/rewind.h>
#include <errand/transport/loop.h>

#include <capnp/message.h>

#include <forward_list>
#include <vector>

namespace errand::detail {

/// Remembers how large one caller's messages run, so that the next fits its first segment. Cap'n Proto
/// allocates for a second one.
class SizeHint {
 public:
  static constexpr size_t kKinds = 8;

  size_t kind() const { return kind_; }
  static constexpr size_t bytesOf(size_t kind) { return size_t{256} << kind; }
  void learn(size_t messageBytes) {
    while (messageBytes > bytesOf(kind_) && messageBytes <= bytesOf(kKinds - 1)) ++kind_;
  }

 private:
  size_t kind_ = 0;
};

/// Parameters or results under construction, and their bulk fields. It is used over and over, and only what
/// was written is cleared in between.
class BuiltMessage final : capnp::_::CapTableBuilder, Immovable {
 public:
  using Pool = Spares<BuiltMessage, SizeHint::kKinds>;
  struct Recycle {
    void operator()(BuiltMessage* message) const { message->recycle(); }
  };
  using Handle = std::unique_ptr<BuiltMessage, Recycle>;

  static Handle make(Loop& loop, Pool& pool, const SizeHint& hint) {
    BuiltMessage* spare = pool.take(hint.kind(), footprintOf(hint.kind()));
    return Handle(spare != nullptr ? spare : new BuiltMessage(loop, pool, hint.kind()));
  }

  capnp::AnyPointer::Builder root() { return root_; }

  /// Returns the value of the field that names it.
  const uint64_t& attach(Attachment attachment);
  bool borrowsMemory() const { return large_ && large_->borrows; }
  /// Replaces borrowed attachments with copies.
  Status ownAttachments();

  /// Points `send` at the message, which must not change afterwards.
  Status seal(Send& send) {
    const auto segments = builder_.getSegmentsForOutput();
    if (segments.size() > 1 || large_) [[unlikely]]
      return sealLarge(send);
    sealedBytes_ = segments[0].size() * sizeof(capnp::word);
    send.payload = Bytes(first_.get(), sealedBytes_);
    return {};
  }
  /// After `seal`, the value of the header field that describes the segments. Empty if there is only one.
  Bytes segmentTable() const { return large_ ? std::as_bytes(std::span(large_->segmentWords)) : Bytes(); }

  BuiltMessage* nextSpare = nullptr;

 private:
  class Builder final : public capnp::MessageBuilder {
   public:
    explicit Builder(BuiltMessage& owner) : owner_(&owner) {}
    ~Builder() noexcept override {}  // NOLINT(modernize-use-equals-default): the base's may throw.

   private:
    kj::ArrayPtr<capnp::word> allocateSegment(capnp::uint minimumWords) override;
    BuiltMessage* owner_;
    bool hasFirst_ = false;
  };

  /// What a small message does without.
  struct Large {
    std::vector<Buffer> buffers;
    size_t allocatedBytes = 0;
    std::vector<Bytes> segments;
    std::vector<uint32_t> segmentWords;
    std::vector<Attachment> attachments;
    std::forward_list<uint64_t> slots;
    bool borrows = false;
  };

  static constexpr size_t footprintOf(size_t kind) { return sizeof(BuiltMessage) + SizeHint::bytesOf(kind); }
  BuiltMessage(Loop& loop, Pool& pool, size_t kind);
  Large& large();
  Status sealLarge(Send& send);
  void recycle();

  kj::Maybe<kj::Own<capnp::ClientHook>> extractCap(capnp::uint index) override;
  capnp::uint injectCap(kj::Own<capnp::ClientHook>&& cap) override;
  void dropCap(capnp::uint index) override;

  Loop& loop_;
  Pool& pool_;
  const size_t kind_;
  const std::unique_ptr<std::byte[]> first_;
  size_t sealedBytes_ = 0;  // 0 unless it was sealed with one segment.
  std::unique_ptr<Large> large_;
  Builder builder_{*this};
  capnp::AnyPointer::Builder root_;
  Rewind<Builder> fresh_;
};

}  // namespace errand::detail
