#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>

#include "base.h"

namespace nic {

class DeviceMemory;

/// A range named by a key, as a WQE gives it.
struct Segment {
  uint64_t address = 0;
  uint64_t length = 0;
  uint32_t key = 0;
  const uint8_t* inlineData = nullptr;  // Set instead of the address and the key.
};

/// Decodes a data segment. As on the hardware, a byte count of zero means 2 GiB.
Segment decodeSegment(const uint8_t* bytes);

uint64_t totalLength(std::span<const Segment> segments);

/// A protection domain: the memory regions that its queues may use.
class Domain {
 public:
  struct Region {
    uint64_t start;
    uint64_t length;
    uint64_t deviceAddress;  // What WQEs call `start`.
    uint32_t access;
    std::shared_ptr<DeviceMemory> onDevice = {};  // What `start` is in, unless that is host memory.
  };

  Domain() = default;
  Domain(const Domain&) = delete;
  ~Domain();

  /// Refuses what the kernel would not register. `pinLimitBytes` is for the process, and 0 is no limit.
  void add(uint32_t key, const Region& region, uint64_t pinLimitBytes);
  void remove(uint32_t key);

  /// The memory of a range, or null unless its key is live, covers it and grants `access`.
  uint8_t* find(const Segment& range, uint32_t access) const;

  /// Whether `length` bytes from `offset` into a scatter list are all accessible.
  bool allows(std::span<const Segment> list, uint64_t offset, uint64_t length, uint32_t access) const;

  /// Whether any of a scatter list is device memory.
  bool onDevice(std::span<const Segment> list) const;

  /// Copy from and to a scatter list. They return false at the first part that is not accessible.
  bool gather(std::span<const Segment> list, uint64_t offset, std::span<uint8_t> to) const;
  bool scatter(std::span<const Segment> list, uint64_t offset, Bytes from) const;

 private:
  template <typename Visit>
  bool walk(std::span<const Segment> list, uint64_t offset, uint64_t length, uint32_t access,
            Visit visit) const;

  std::unordered_map<uint32_t, Region> regions_;
};

}  // namespace nic
