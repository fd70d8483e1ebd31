#pragma once

#include <errand/protocols/send/send.h>
#include <errand/rpc/message/message_shape.h>
#include <errand/rpc/message/rewind.h>
#include <errand/rpc/references/table.h>
#include <errand/transport/loop.h>

#include <capnp/message.h>

#include <forward_list>
#include <vector>

namespace errand::detail {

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

  /// Makes it on first use.
  capnp::_::StructBuilder rootStruct(capnp::_::StructSize size) {
    auto pointer = capnp::_::PointerHelpers<capnp::AnyPointer>::getInternalBuilder(root());
    return ByteReader({first_.get(), kWordBytes}).read<uint64_t>() == 0 ? pointer.initStruct(size)
                                                                        : pointer.getStruct(size, nullptr);
  }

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
  /// Only after `seal`.
  MessageShape shape() const {
    if (!large_) [[likely]]
      return {};
    return {std::as_bytes(std::span(large_->segmentWords)),
            static_cast<uint32_t>(large_->encodedReferences.size())};
  }
  bool hasReferences() const { return large_ && !large_->references.empty(); }
  uint64_t attachedBytes() const;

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
    ReferenceTable references;
    ByteVector encodedReferences;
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
