#pragma once

#include <errand/protocols/bulk_data.h>
#include <errand/transport/base/fifo.h>
#include <errand/transport/system/background.h>

namespace errand::detail {

/// Finds the pieces of a list that hold a range of its bytes.
class PieceIndex {
 public:
  explicit PieceIndex(std::span<const Bytes> pieces);

  /// From `offset` to the end of its piece.
  MutableBytes at(uint64_t offset) const;

 private:
  std::span<const Bytes> pieces_;
  std::vector<uint64_t> ends_;
};

/// The host buffers through which one transfer's bytes pass, to or from a file, a device or another
/// connection. They are used in order, and several at a time, so that the two sides overlap.
class Staging : Immovable {
 public:
  static constexpr size_t kSlotBytes = 512 << 10;

  struct Slot {
    /// In the part.
    uint64_t offset = 0;
    /// In the file's range or the device's pieces.
    uint64_t storageOffset = 0;
    SharedBuffer memory;
    Background::Step step;

    uint64_t end() const { return offset + memory.size(); }
    MutableBytes bytes() const { return {const_cast<std::byte*>(memory.data()), memory.size()}; }
  };

  /// `data` must outlast it. `job` runs whenever a step has ended.
  Staging(Loop& loop, const BulkData& data, Job& job);
  ~Staging();

  bool empty() const { return slots_.empty(); }
  /// Valid until the next `add`.
  std::span<Slot> slots() { return slots_.items(); }
  bool hasRoom() const;
  Result<Slot*> add(uint64_t offset, uint64_t storageOffset, size_t sizeBytes);
  void dropFirst();

  /// Start the slot's step, which fills it from the file or the device, or empties it there.
  void read(Slot& slot) { start(slot, DeviceKind::Direction::ToHost); }
  void write(Slot& slot) { start(slot, DeviceKind::Direction::FromHost); }

 private:
  struct Budget;

  void start(Slot& slot, DeviceKind::Direction direction);

  Loop& loop_;
  Budget& budget_;
  const BulkData& data_;
  const PieceIndex pieces_;
  Job& job_;
  Fifo<Slot> slots_;
};

}  // namespace errand::detail
