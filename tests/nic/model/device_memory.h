#pragma once

#include <bitset>
#include <cstdint>
#include <span>

namespace nic {

/// The pages of the device's descriptor through which one context maps memory on the NIC.
class MemoryWindow {
 public:
  static constexpr uint32_t kFirstPage = 8 << 8;  // MLX5_IB_MMAP_DEVICE_MEM
  static constexpr uint32_t kPages = 256;

  explicit MemoryWindow(int fd) : fd_(fd) {}

 private:
  friend class DeviceMemory;

  int fd_;
  std::bitset<kPages> taken_;
};

/// One allocation. As in the kernel, it takes whole pages of the window, and bytes in units of 64.
class DeviceMemory {
 public:
  /// Refuses if the process would then hold more than `limitBytes`.
  DeviceMemory(MemoryWindow& window, uint64_t length, uint32_t logAlignment, uint64_t limitBytes);
  DeviceMemory(const DeviceMemory&) = delete;
  ~DeviceMemory();

  uint16_t firstPage() const { return firstPage_; }

  /// The model's own mapping of it.
  std::span<uint8_t> bytes() const { return bytes_; }

 private:
  void mark(bool taken);

  MemoryWindow& window_;
  uint16_t firstPage_ = 0;
  uint32_t pages_;
  std::span<uint8_t> bytes_;
};

}  // namespace nic
