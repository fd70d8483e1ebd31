#pragma once

#include <cstdint>

#include "base.h"

namespace nic {

/// The operands of an atomic, in host order. The plain operations are the masked ones with these defaults.
struct Atomic {
  /// Takes the operands from the front of `rest`. Returns why they are malformed, or null.
  const char* decode(uint8_t opcode, uint8_t modifier, Bytes& rest);

  /// Changes the `bytes` at `target`, and writes what was there to `old`, big-endian as on the wire.
  void apply(uint8_t* target, uint8_t* old) const;

  uint8_t bytes = sizeof(uint64_t);
  bool adds = false;
  bool masked = false;
  uint64_t operand = 0;
  uint64_t compare = 0;
  uint64_t swapMask = UINT64_MAX;
  uint64_t compareMask = UINT64_MAX;
  uint64_t boundaries = 0;  // No carry leaves these bits.
};

}  // namespace nic
