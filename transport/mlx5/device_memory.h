#pragma once

#include <errand/transport/rdma/data_path.h>

#include <vector>

namespace errand::detail::mlx5 {

/// Buffers in the device's own memory. A packet that is written there need not be fetched from the host.
class DeviceMemory : Immovable {
 public:
  static constexpr uint32_t kBufferBytes = 2048;

  /// What the device has for all its users together.
  static uint64_t capacityOf(const Device& device);

  /// Takes up to `mostBytes`, as far as other users have left any. False if it got none.
  bool open(const Device& device, ibv_pd* domain, uint64_t mostBytes);

  /// Copies a segment into a free buffer and points it there, or returns false. The segment must be readable
  /// up to a multiple of eight bytes.
  bool tryTake(Segment& segment);
  void giveBack(const Segment& segment) { free_.push_back(reinterpret_cast<uintptr_t>(segment.data)); }

 private:
  Owned<ibv_dm> memory_;
  Owned<ibv_mr> region_;
  std::byte* mapping_ = nullptr;
  std::vector<uint32_t> free_;  // Offsets, which are also the addresses that the device knows.
};

}  // namespace errand::detail::mlx5
