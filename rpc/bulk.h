#pragma once

#include <errand/rpc/pending.h>
#include <errand/transport/memory/buffer.h>

#include <capnp/any.h>

namespace errand {

/// `Errand.Bulk`, which is generated from errand.capnp.
struct Bulk;

namespace detail {
class PayloadSource;
class ReceivedMessage;

/// The data section of an `Errand.Bulk`.
struct BulkName {
  uint64_t slot = 0;  ///< Attachments count from 1, and 0 is a field that was not set.
  uint64_t message = 0;

  static BulkName of(const auto& field) { return {field.getSlot(), field.getMessage()}; }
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

/// A bulk field that has been announced, and whose bytes have yet to be fetched. Fetch them once, in one of
/// three ways. Dropping it declines them. A field that was not set reads as empty.
class IncomingBulk {
 public:
  IncomingBulk(IncomingBulk&&) noexcept;
  IncomingBulk& operator=(IncomingBulk other) noexcept;
  ~IncomingBulk();

  uint64_t size() const { return sizeBytes_; }

  /// Fills the start of `destination`, which is lent until the result is taken or dropped. If that is too
  /// small, this fails and the field can still be fetched. After a failure, the contents are unspecified.
  Pending<void> readInto(MutableBytes destination);
  /// Into a new Buffer.
  Pending<Buffer> read();
  /// With no copy at all if a peer on this host attached a SharedBuffer of its own; otherwise as `read`. The
  /// memory is then the peer's, so do not parse it if the peer may be hostile.
  Pending<SharedBuffer> borrow();

  /// Bytes that are still with the sender never move, and it has its memory back.
  void decline();

 private:
  friend class detail::ReceivedMessage;
  IncomingBulk(detail::Scheduler& scheduler, std::unique_ptr<detail::PayloadSource> incoming, Buffer fetched,
               uint64_t sizeBytes);
  template <class T>
  Pending<T> fetch(MutableBytes destination);

  detail::Rc<detail::Scheduler> scheduler_;
  std::unique_ptr<detail::PayloadSource> incoming_;
  Buffer fetched_;  // In place of the source, for a one-way call.
  uint64_t sizeBytes_;
};

}  // namespace errand
