#pragma once

#include <errand/protocols/bulk_data.h>
#include <errand/rpc/pending.h>

#include <capnp/any.h>

namespace errand {

/// `Errand.Bulk`, which is generated from errand.capnp.
struct Bulk;

namespace detail {
class ReceivedMessage;

/// An `Errand.Bulk`. It starts with the data section.
struct BulkName {
  uint64_t slot = 0;  ///< Attachments count from 1, and 0 is a field that was not set.
  uint64_t message = 0;

  /// Of a field that has no slot, since its data is in the message.
  Bytes bytes{};

  static BulkName of(const auto& field) {
    if (field.getSlot() != 0) return {field.getSlot(), field.getMessage()};
    const capnp::Data::Reader data = field.getBytes();
    return {.bytes = std::as_bytes(std::span(data.begin(), data.size()))};
  }
  /// Throws unless it is unset, or is one of the `attachments` of the message `owner`.
  void requireIn(uint64_t owner, size_t attachments) const;
};

/// The field that names an attachment. `name` lasts as long as the message.
template <class B>
typename B::Reader bulkField(const BulkName& name) {
  return typename B::Reader(
      capnp::_::StructReader(kj::arrayPtr(reinterpret_cast<const capnp::word*>(&name), 2)));
}
}  // namespace detail

/// From `IncomingBulk::tee`.
struct BulkCopy {
  /// As from `readInto`. Dropping it stops the copy, and fails what it is passed on to.
  Pending<void> stored;
  /// The copy, for `attach`, whose bytes move on as they land. It may be attached several times. Where the
  /// destination was lent, this is lent too.
  BulkSource source;
};

/// A bulk field that has been announced, and whose bytes have yet to be fetched. Fetch or forward them once.
/// Dropping it declines them. A field that was not set reads as empty.
class IncomingBulk {
 public:
  IncomingBulk(IncomingBulk&&) noexcept;
  IncomingBulk& operator=(IncomingBulk other) noexcept;
  ~IncomingBulk();

  uint64_t size() const { return sizeBytes_; }

  /// A reply's field is fetched under its call's deadline, unless these give it one of its own. The timeout
  /// counts from now.
  IncomingBulk& timeout(SaturatingDuration timeout);
  IncomingBulk& deadline(TimePoint deadline);

  /// Fills the start of `destination`, which is lent until the result is taken or dropped. If that is too
  /// small or is malformed, this fails and the field can still be fetched. After any other failure, the
  /// contents are unspecified.
  Pending<void> readInto(MutableBytes destination) { return readInto(BulkDestination(destination)); }
  Pending<void> readInto(BulkDestination destination);
  /// Fills all of `destination` from `offset` in the field on, and declines the rest.
  Pending<void> readInto(BulkDestination destination, uint64_t offset);
  /// The same with these ranges, one after another. They may be in any order, but must not overlap.
  Pending<void> readInto(BulkDestination destination, std::span<const ByteRange> ranges);
  /// Into a new Buffer, which may be of a kind.
  Pending<Buffer> read();
  Pending<Buffer> read(MemoryKind& kind);
  /// With no copy at all if a peer on this host attached a SharedBuffer of its own; otherwise as `read`. The
  /// memory is then the peer's, so do not parse it if the peer may be hostile.
  Pending<SharedBuffer> borrow();

  /// For `attach`, on another call or on results of this node. The bytes move on as their receiver fetches
  /// them, through at most 8 MiB here. They are not kept, so they can be sent only once.
  BulkSource forward();
  /// As `readInto`, and lets the bytes be sent on from there meanwhile.
  BulkCopy tee(BulkDestination destination);

  /// Bytes that are still with the sender never move, and it has its memory back.
  void decline();

 private:
  friend class detail::ReceivedMessage;
  template <class T>
  class Fetch;

  IncomingBulk(detail::Scheduler& scheduler, std::unique_ptr<detail::PayloadSource> incoming, Buffer fetched,
               uint64_t sizeBytes, TimePoint deadline);
  detail::Scheduler& scheduler() const;
  /// Fails if its bytes can no longer be had.
  Status checkAvailable() const;
  std::unique_ptr<detail::PayloadSource> takeSource();

  detail::Rc<detail::Scheduler> scheduler_;
  std::unique_ptr<detail::PayloadSource> incoming_;
  Buffer fetched_;  // In place of the source, if it had to be fetched in advance.
  uint64_t sizeBytes_;
  TimePoint deadline_;
};

}  // namespace errand
