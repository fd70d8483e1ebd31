#pragma once

#include <cerrno>
#include <cstdint>
#include <span>

#include "report.h"

namespace nic {

/// Memory that has been pinned for DEVX. Commands name it by number, for rings and doorbell records.
struct Umem {
  explicit Umem(std::span<uint8_t> pinned) : bytes(pinned) { ++counters.umems; }
  Umem(const Umem&) = delete;
  Umem& operator=(const Umem&) = delete;
  ~Umem() { --counters.umems; }

  uint8_t* ring(uint64_t sizeBytes) const {
    require(sizeBytes <= bytes.size(), EINVAL, "the ring is larger than its umem");
    require(reinterpret_cast<uintptr_t>(bytes.data()) % 64 == 0, EINVAL, "the ring is misaligned");
    return bytes.data();
  }

  /// The pair of a receive and a send counter.
  uint32_t* records(uint64_t offset) const {
    require(offset < bytes.size() && bytes.size() - offset >= 8, EINVAL, "the record is outside its umem");
    require(reinterpret_cast<uintptr_t>(&bytes[offset]) % 4 == 0, EINVAL, "the record is misaligned");
    return reinterpret_cast<uint32_t*>(&bytes[offset]);
  }

  std::span<uint8_t> bytes;
};

}  // namespace nic
