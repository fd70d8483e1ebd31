#pragma once

#include <errand/protocols/send/send.h>
#include <errand/rpc/bulk.h>
#include <errand/rpc/message/free_lists.h>
#include <errand/rpc/message/message_shape.h>
#include <errand/rpc/message/rewind.h>
#include <errand/rpc/message/size_hint.h>
#include <errand/rpc/references/table.h>
#include <errand/transport/base/codec.h>
#include <errand/transport/loop.h>

#include <capnp/message.h>

#include <forward_list>
#include <memory>
#include <optional>
#include <vector>

namespace errand::detail {

/// Parameters or results under construction, and their bulk fields. It is used over and over, and only what
/// was written is cleared in between.
class BuiltMessage final : capnp::_::CapTableBuilder, Immovable {
 public:
  struct Pool : FreeLists<BuiltMessage, SizeHint::kSizeClasses> {
    Pool() : Pool(Rewind::probe()) {}
    explicit Pool(std::optional<Rewind::Layout> found) : layout(found) {}
    /// Without one, no builder is reused.
    const std::optional<Rewind::Layout> layout;
  };
  struct Recycle {
    void operator()(BuiltMessage* message) const { message->recycle(); }
  };
  using Handle = std::unique_ptr<BuiltMessage, Recycle>;

  static Handle make(Loop& loop, Pool& pool, const SizeHint& hint) {
    BuiltMessage* reused = pool.take(hint.sizeClass());
    return Handle(isLikely(reused != nullptr) ? reused : create(loop, pool, hint.sizeClass()));
  }

  capnp::AnyPointer::Builder root() {
    if (!begun_) beginEmpty();
    return root_;
  }

  /// Makes it on first use, unless the last message here had a root of this size, which is still in place.
  capnp::_::StructBuilder rootStruct(capnp::_::StructSize size) {
    if (keyOf(size) != rootSize_) [[unlikely]]
      replaceRoot(size);
    begun_ = true;
    return rootStruct_;
  }

  bool begun() const { return begun_; }
  size_t sizeClass() const { return sizeClass_; }
  /// Makes a small message ready to be built again. False, with nothing changed, for any other.
  bool tryClear() {
    // Clearing a fixed size needs no call. The root pointer before it is overwritten anyway.
    static constexpr std::byte kZeros[128] = {};
    static_assert(kWordBytes + sizeof kZeros <= SizeHint::bytesOf(0));
    if (isUnlikely(!rewind_.possible() || large_ || usedBytes() > kWordBytes + sizeof kZeros)) return false;
    copyFixed<sizeof kZeros>(firstSegment() + kWordBytes, kZeros);
    rewindToRoot();
    return true;
  }

  /// These return the value of the field that names it. The first `token` becomes the id of the message. What
  /// is wrong with the data fails `sealLarge`.
  const BulkName& attach(SharedBuffer data, bool owned, uint64_t token);
  const BulkName& attach(BulkData data, uint64_t token);
  /// Once they have been sent.
  void dropAttachments() {
    if (large_) large_->attachments.clear();
  }
  bool borrowsMemory() const { return large_ && large_->borrows; }
  /// Replaces borrowed attachments with copies.
  [[gnu::noinline]] Status ownAttachments();

  /// The message, which must not change afterwards, if it is one segment and nothing more. Otherwise empty.
  Bytes sealIfSmall() {
    if (!begun_) [[unlikely]]
      beginEmpty();
    if (!rewind_.possible() || large_) [[unlikely]]
      return onlySegment();
    return {firstSegment(), usedBytes()};
  }
  /// For any other. `encodedReferences` follow its segments.
  [[gnu::noinline]] Status sealLarge(ByteVector encodedReferences);
  /// These three only once it is sealed, in either way.
  Source payload() { return large_ ? large_->payload : Source(sealIfSmall()); }
  std::span<const Attachment> attachments() const {
    return large_ ? large_->attachments : std::span<const Attachment>();
  }
  MessageShape shape() const {
    if (!large_) [[likely]]
      return {};
    return {std::as_bytes(std::span(large_->segmentWords)),
            static_cast<uint32_t>(large_->encodedReferences.size()), large_->id};
  }
  bool hasReferences() const { return large_ && !large_->references.empty(); }
  /// Only if it has any.
  ReferenceTable& references() { return large_->references; }
  /// The host memory that its attachments hold, or are sure to need.
  uint64_t attachedBytes() const;

  static void operator delete(void* block) { ::operator delete(block); }  // NOLINT(misc-new-delete-overloads)

  // For the pool.
  const size_t footprintBytes;
  BuiltMessage* nextFree = nullptr;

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
    std::forward_list<BulkName> names;
    uint64_t id = 0;
    ReferenceTable references;
    ByteVector encodedReferences;
    Source payload;
    Status status;
    bool borrows = false;
  };

  static uint64_t keyOf(capnp::_::StructSize size) { return size.data | uint64_t{size.pointers} << 16; }

  /// It follows this object in one allocation.
  std::byte* firstSegment() { return reinterpret_cast<std::byte*>(this + 1); }
  /// Only while rewinding is possible.
  size_t usedBytes() { return rewind_.end() - firstSegment(); }

  [[gnu::noinline]] static BuiltMessage* create(Loop& loop, Pool& pool, size_t sizeClass);
  BuiltMessage(Loop& loop, Pool& pool, size_t sizeClass);
  /// `sealIfSmall`, by Cap'n Proto's public API.
  [[gnu::noinline]] Bytes onlySegment();
  [[gnu::noinline]] void beginEmpty();
  [[gnu::noinline]] void replaceRoot(capnp::_::StructSize size);
  Large& large();
  const BulkName& add(Attachment attachment, const Status& status, uint64_t token);
  [[gnu::noinline]] void recycle();
  /// For a message whose first segment has been cleared.
  void rewindToRoot() {
    ByteWriter(firstSegment()).write(rootPointer_);
    rewind_.to(rootEnd_);
    begun_ = false;
  }

  kj::Maybe<kj::Own<capnp::ClientHook>> extractCap(capnp::uint index) override;
  capnp::uint injectCap(kj::Own<capnp::ClientHook>&& cap) override;
  void dropCap(capnp::uint index) override;

  Loop& loop_;
  Pool& pool_;
  const size_t sizeClass_;
  bool begun_ = false;  // Until then the root is that of the last use.
  std::unique_ptr<Large> large_;
  Builder builder_{*this};
  capnp::AnyPointer::Builder root_;
  Rewind rewind_;

  // The root struct, which stays from one use to the next.
  const std::byte* rootEnd_ = nullptr;
  uint64_t rootSize_ = UINT64_MAX;
  uint64_t rootPointer_ = 0;
  capnp::_::StructBuilder rootStruct_;
};

}  // namespace errand::detail
