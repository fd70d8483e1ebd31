// Calls as active messages. docs/wire-format.md is their specification.
#pragma once

#include <errand/transport/base/types.h>

#include <algorithm>

namespace errand::detail::wire {

/// The handlers that calls use.
enum RpcHandler : uint16_t { kCall = 1, kReply = 2, kCancel = 3, kBind = 4, kUnbind = 5 };

/// The fields that may follow a CallHeader or a ReplyHeader.
enum RpcField : uint16_t {
  kSegmentWords = 1,  ///< 32 bits for each segment, if there are several.
  kChain = 2,         ///< 64 bits for each call that led to this one and holds a serial actor.
  kErrorText = 3,
};

inline constexpr size_t kMaxSegments = 512;
inline constexpr size_t kMaxChainBytes = 64 * 8;
inline constexpr size_t kMaxActorNameBytes = 255;

inline constexpr uint16_t kOneWay = 1;

struct CallHeader {
  uint64_t interfaceId;
  uint32_t call;
  uint32_t channel;
  uint32_t timeout;
  uint16_t method;
  uint16_t flags;
};

struct ReplyHeader {
  uint32_t call;
  uint32_t errorCode;
};

/// Cancel, and Unbind, which leaves `call` 0.
struct CallName {
  uint32_t channel;
  uint32_t call;
};

/// Gives a channel its actor: the name that follows as the payload or, with none, the one that this
/// identifies.
struct BindHeader {
  uint32_t channel;
  uint32_t actor;
  uint64_t token;
};

static_assert(sizeof(CallHeader) == 24 && sizeof(ReplyHeader) == 8 && sizeof(CallName) == 8 &&
              sizeof(BindHeader) == 16);

/// A timeout is 0 for none, microseconds, or seconds with the top bit set. It is rounded up.
inline constexpr uint32_t kInSeconds = 1U << 31;

constexpr uint32_t encodeTimeout(Duration timeout) {
  const int64_t microseconds = (std::max<int64_t>(timeout.count(), 1) - 1) / 1000 + 1;
  if (microseconds < kInSeconds) return static_cast<uint32_t>(microseconds);
  const int64_t seconds = microseconds / 1'000'000 + 1;
  return seconds < kInSeconds ? static_cast<uint32_t>(seconds) | kInSeconds : 0;
}

constexpr Duration decodeTimeout(uint32_t timeout) {
  if (timeout == 0) return kForever;
  if (timeout < kInSeconds) return std::chrono::microseconds(timeout);
  return std::chrono::seconds(timeout - kInSeconds);
}

}  // namespace errand::detail::wire
