// What the messaging API adds to the frames of base/wire.h. docs/wire-format.md is their specification.
#pragma once

#include <errand/protocols/base/wire.h>

namespace errand::detail::wire {

// Handlers 32 to 63.
inline constexpr uint16_t kTagged = 32;  ///< The header is the 64-bit tag.
inline constexpr uint16_t kPushed = 33;  ///< The header is the user's.
inline constexpr uint16_t kNamed = 34;   ///< The header is a NameHead, the owner padded to 8, and the user's.
inline constexpr uint16_t kBarrier = 35;  ///< Empty, and sent for the sake of its ack.

struct NameHead {
  uint64_t id;
  uint64_t ownerBytes;
};

inline constexpr size_t kMaxOwnerBytes = 64;
inline constexpr size_t kMaxUserHeaderBytes = 4000;
static_assert(sizeof(NameHead) == 16 &&
              sizeof(NameHead) + kMaxOwnerBytes + kMaxUserHeaderBytes <= kMaxHeaderBytes);

}  // namespace errand::detail::wire
