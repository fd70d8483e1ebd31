#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "base.h"

namespace nic {

class DeviceMemory;
struct KeyChange;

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

/// A protection domain: the memory regions and the indirect keys that its queues may use.
class Domain {
 public:
  /// In place of a queue pair's number: no particular one.
  static constexpr uint32_t kAnyQp = kMask24;

  struct Region {
    uint64_t start;
    uint64_t length;
    uint64_t deviceAddress;  // What WQEs call `start`.
    uint32_t access;
    std::shared_ptr<DeviceMemory> onDevice = {};  // What `start` is in, unless that is host memory.
    std::shared_ptr<void> view = {};              // The same, for another device's memory.
  };

  Domain() = default;
  Domain(const Domain&) = delete;
  ~Domain();

  /// Refuses what the kernel would not register. `pinLimitBytes` is for the process, and 0 is no limit.
  void add(uint32_t key, const Region& region, uint64_t pinLimitBytes);
  /// Returns its length.
  uint64_t remove(uint32_t key);

  /// A window, or a key made through DEVX: it starts free, and a WQE points it at ranges of other keys.
  void addIndirect(uint32_t key, uint32_t maxEntries);
  void removeIndirect(uint32_t key);
  /// Executes a UMR WQE of queue pair `qp`. False if a card would refuse it.
  bool change(const KeyChange& change, uint32_t qp);

  /// Whether `length` bytes from `offset` into a scatter list are all accessible. A remote access gives the
  /// queue pair that it came through.
  bool allows(std::span<const Segment> list, uint64_t offset, uint64_t length, uint32_t access,
              uint32_t qp = kAnyQp) const;
  /// The memory of a range that `allows` has passed, or null unless it is in one piece.
  uint8_t* contiguous(const Segment& range) const;

  /// Whether any of a scatter list is device memory.
  bool onDevice(std::span<const Segment> list) const;

  /// Copy from and to a scatter list. They return false at the first part that is not accessible.
  bool gather(std::span<const Segment> list, uint64_t offset, std::span<uint8_t> to) const;
  bool scatter(std::span<const Segment> list, uint64_t offset, Bytes from,
               uint32_t access = IBV_ACCESS_LOCAL_WRITE) const;

 private:
  struct Indirect {
    uint32_t key;
    uint32_t maxEntries;
    bool free = true;
    uint32_t qp = kAnyQp;
    uint32_t access = 0;
    uint64_t start = 0;
    uint64_t length = 0;
    std::vector<Segment> entries = {};
  };
  using Visit = std::function<void(uint8_t* memory, uint64_t size, const Region* region)>;

  bool walk(std::span<const Segment> list, uint64_t offset, uint64_t length, uint32_t access, uint32_t qp,
            const Visit& visit, int depth = 0) const;
  bool walkKey(const Segment& range, uint32_t access, uint32_t qp, const Visit& visit, int depth) const;

  std::unordered_map<uint32_t, Region> regions_;
  std::unordered_map<uint32_t, Indirect> indirect_;  // By the key's index.
};

}  // namespace nic
