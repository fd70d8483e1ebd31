#pragma once

#include <errand/transport/cuda/driver.h>
#include <errand/transport/memory/free_ranges.h>
#include <errand/transport/memory/memory_kind.h>

#include <list>
#include <mutex>

namespace errand::detail::cuda {

/// What Errand holds on one GPU: its context, a stream for each direction, and pinned host memory.
class Device : public std::enable_shared_from_this<Device>, Immovable {
 public:
  /// Makes the device's context the thread's, and then restores the host's.
  class Current : Immovable {
   public:
    explicit Current(const Device& device);
    ~Current();

   private:
    const Driver& driver_;
    const bool pushed_;
  };

  Device(const Driver& driver, int ordinal) : driver_(driver), ordinal_(ordinal) {}
  ~Device();
  Status open();

  const Driver& driver() const { return driver_; }
  int ordinal() const { return ordinal_; }
  int attribute(unsigned which) const;
  std::string busAddress() const;
  Stream streamFor(DeviceKind::Direction direction) const { return streams_[static_cast<size_t>(direction)]; }

  Result<Buffer> allocateStaging(size_t sizeBytes);
  /// Calls `done` once what is on the stream has ended, or cannot be waited for. The device is current.
  void whenReached(Stream stream, DeviceKind::Done done) const;
  /// Later work on the stream waits until the result has gone. The device is current.
  Result<std::shared_ptr<const void>> hold(Stream stream);
  /// Frees or closes memory. The driver waits for the whole device then, which a held stream would make it do
  /// for good, so this puts it off until none is held.
  void dispose(Code (*how)(Pointer), Pointer memory);

 private:
  struct Block {
    std::byte* start;
    FreeRanges gaps;
  };

  Status addBlock(size_t sizeBytes);
  void release(uint32_t* word);
  void disposeIfUnheld();

  const Driver driver_;
  const int ordinal_;
  int handle_ = 0;
  Context context_ = nullptr;
  std::array<Stream, 3> streams_{};

  std::mutex mutex_;
  std::list<Block> blocks_;
  std::mutex holdMutex_;
  std::vector<uint32_t*> freeWords_;
  std::vector<std::pair<Code (*)(Pointer), Pointer>> disposals_;
};

}  // namespace errand::detail::cuda
