#pragma once

#include <errand/protocols/base/cursor.h>
#include <errand/protocols/payload/read_ahead.h>

namespace errand::detail {

/// Data that travels beside a message, and that the receiver fetches or declines when it likes.
struct Attachment {
  /// One piece of host memory, unless there is `more`.
  SharedBuffer data;
  /// False if it is the caller's memory, and the peer must not keep it.
  bool owned = false;
  std::shared_ptr<const BulkData> more{};

  bool relayed() const { return more && more->relayed; }
  uint64_t size() const { return more ? more->sizeBytes : data.size(); }
  /// Whether it is host memory that can be read now.
  bool isAtHand() const { return !more || !(more->kind || more->file || more->upstream || more->gate); }
  /// Empty for a file or a forwarded field.
  Source memory() const;
};

/// The bytes of one outgoing part, whatever they come from. Memory is used where it lies, and the rest is
/// read ahead.
class Supply : Immovable {
 public:
  struct Ready {
    SourceCursor cursor;
    /// How much the cursor may be moved.
    uint64_t sizeBytes = 0;
    /// The staging buffer that the bytes lie in, if any.
    SharedBuffer holder{};
  };

  /// `onChange` runs at the end of a turn in which more may have become ready, or it has failed.
  Supply(Loop& loop, const Source& memory, std::shared_ptr<const BulkData> data, Job& onChange);

  uint64_t size() const { return data_ ? data_->sizeBytes : memory_.size(); }
  Status status() const;
  /// Whether a peer could read it remotely in pieces that are worth that.
  bool suitsRemoteAccess() const;
  /// Non-null while the bytes that it gives lie in a device.
  DeviceKind* device() const { return data_ && !staged_ ? data_->device() : nullptr; }
  /// From now on, the CPU can read what it gives.
  void bringToHost() { staged_ |= device() != nullptr; }

  /// Ranges must be wanted, in rising order, before they become ready.
  void want(uint64_t from, uint64_t upTo);
  Ready at(uint64_t offset);
  /// Nothing before `offset` is needed any more.
  void release(uint64_t offset) {
    if (readAhead_) readAhead_->release(offset);
  }

 private:
  Loop& loop_;
  const Source memory_;
  const std::shared_ptr<const BulkData> data_;
  Job& onChange_;
  bool staged_;
  SourceCursor cursor_;
  Gate::Watch watch_;
  std::unique_ptr<ReadAhead, ReadAhead::Close> readAhead_;
};

}  // namespace errand::detail
