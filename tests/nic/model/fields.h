#pragma once

// Firmware commands are big-endian bit strings, whose fields are counted from the first byte's top bit.

#include <algorithm>
#include <cerrno>
#include <span>

#include "base.h"
#include "report.h"

namespace nic {

struct Field {
  uint32_t offset;
  uint32_t bits = 1;
};

inline uint64_t get(Bytes from, Field field) {
  require((field.offset + field.bits + 7) / 8 <= from.size(), EINVAL, "the firmware command is too short");
  uint64_t value = 0;
  for (uint32_t bit = field.offset; bit < field.offset + field.bits; ++bit) {
    value = value << 1 | ((from[bit / 8] >> (7 - bit % 8)) & 1);
  }
  return value;
}

/// A short reply gets the fields that fit.
inline void put(std::span<uint8_t> to, Field field, uint64_t value) {
  for (uint32_t bit = field.offset + field.bits; bit-- > field.offset; value >>= 1) {
    if (bit / 8 < to.size()) to[bit / 8] |= (value & 1) << (7 - bit % 8);
  }
}

/// The structure that starts at that bit.
inline Bytes part(Bytes of, uint32_t offset) { return of.subspan(std::min<size_t>(offset / 8, of.size())); }

inline constexpr Field kOpcode{0, 16};
/// In a command, the object that it is for; in a reply, the new one.
inline constexpr Field kObjectNumber{0x48, 24};

enum Opcode : uint32_t {
  kQueryCapabilities = 0x100,
  kCreateKey = 0x200,
  kCreateQp = 0x500,
  kToInit = 0x502,
  kToRtr = 0x503,
  kToRts = 0x504,
  kToError = 0x507,
  kToReset = 0x50a,
  kQueryQp = 0x50b,
  kCreateDct = 0x710,
  kCreateXrq = 0x717,
  kSetXrqDcParameters = 0x726,
  kCreateRmp = 0x90c,
};

}  // namespace nic
