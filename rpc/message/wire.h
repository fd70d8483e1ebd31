// Calls as active messages. docs/wire-format.md is their specification.
#pragma once

#include <errand/protocols/base/wire.h>

#include <algorithm>

namespace errand::detail::wire {

/// The handlers that calls use.
enum RpcHandler : uint16_t {
  kCall = 1,
  kReply = 2,
  kCancel = 3,
  kBind = 4,
  kUnbind = 5,
  kBindPromise = 6,
  kFinish = 7,
  kRetain = 8,
  kRelease = 9,
  kEndStream = 10,
  kWatchHealth = 11,
  kHealth = 12,
  kLastRpcHandler = kHealth,
};
static_assert(startsWork(kCall) && !startsWork(kReply));

/// The fields that may follow a CallHeader or a ReplyHeader.
enum RpcField : uint16_t {
  kSegmentWords = 1,  ///< 32 bits for each segment, if there are several.
  kChain = 2,         ///< 64 bits for each call that led to this one and holds a serial actor.
  kErrorText = 3,
  kReferenceBytes = 4,  ///< 32 bits: how much of the payload, at its end, is the table of references.
  kStreamPlace = 5,
  kMetadata = 6,
  kApplicationCode = 7,  ///< 32 bits.
  kErrorDetails = 8,
  kMessageId = 9,  ///< 64 bits, which the bulk fields of this message repeat.
};

/// The entries of a table of references. The value is the printed reference.
enum ReferenceEntry : uint16_t {
  kNoReference = 0,
  kOrdinaryReference = 1,
  kOwnedReference = 2,
  kForeignReference = 3,  ///< Not owned, and with addresses that the sender had from another host.
};

inline constexpr size_t kMaxSegments = 256;
inline constexpr size_t kMaxChainBytes = 64 * 8;
inline constexpr size_t kMaxReferences = 4096;
inline constexpr size_t kMaxPathFields = 64;
inline constexpr size_t kMaxMonitorsPerChannel = 1024;

// Flags of a call.
inline constexpr uint16_t kOneWay = 1;
inline constexpr uint16_t kStreaming = 2;
/// It names no method, and is answered when the actor ends.
inline constexpr uint16_t kMonitor = 4;
/// All that came before it in its stream has succeeded, though perhaps on another connection.
inline constexpr uint16_t kCaughtUp = 8;
// Flags of a reply.
/// The call was admitted, and then turned away unrun.
inline constexpr uint16_t kNotRun = 1;

struct CallHeader {
  uint64_t interfaceId;
  uint32_t call;
  uint32_t channel;
  uint32_t timeout;
  uint16_t method;
  uint16_t flags;

  // These go field by field, so that the header stays in registers.
  static CallHeader read(const std::byte* from) {
    return {loadOnce<uint64_t>(from),      loadOnce<uint32_t>(from + 8),  loadOnce<uint32_t>(from + 12),
            loadOnce<uint32_t>(from + 16), loadOnce<uint16_t>(from + 20), loadOnce<uint16_t>(from + 22)};
  }
  void write(ByteWriter out) const {
    out.write(interfaceId);
    out.write(call);
    out.write(channel);
    out.write(timeout);
    out.write(method);
    out.write(flags);
  }
};

struct ReplyHeader {
  uint32_t call;
  uint16_t errorCode;
  uint16_t flags;

  void write(ByteWriter out) const { out.write(*this); }
};

struct StreamPlace {
  uint64_t stream;
  uint64_t number;
};

/// Cancel and Finish; and Unbind, which leaves `call` 0.
struct CallName {
  uint32_t channel;
  uint32_t call;
};

/// Bind gives a channel its actor: the name that follows as the payload or, with none, the one identified
/// here. Retain and Release leave `channel` 0.
struct ActorName {
  uint32_t channel;
  uint32_t actor;
  uint64_t token;
};

/// Gives a channel the reference in a call's results. The payload is the path to it, 16 bits for each field.
struct PromiseName {
  uint32_t channel;
  CallName parent;
};

static_assert(sizeof(StreamPlace) == 16 && sizeof(PromiseName) == 12);
static_assert(sizeof(CallHeader) == 24 && sizeof(ReplyHeader) == 8 && sizeof(CallName) == 8 &&
              sizeof(ActorName) == 16);

/// A timeout is 0 for none, microseconds, or seconds with the top bit set. It is rounded up.
inline constexpr uint32_t kInSeconds = 1U << 31;

constexpr uint32_t encodeTimeout(Duration timeout) {
  const uint64_t rest = static_cast<uint64_t>(timeout.count()) - 1;
  if (rest < (kInSeconds - 1) * uint64_t{1000}) [[likely]]
    return static_cast<uint32_t>(rest / 1000 + 1);
  if (timeout <= Duration(0)) return 1;
  const uint64_t seconds = (rest / 1000 + 1) / 1'000'000 + 1;
  return seconds < kInSeconds ? static_cast<uint32_t>(seconds) | kInSeconds : 0;
}

constexpr Duration decodeTimeout(uint32_t timeout) {
  if (timeout == 0) return kForever;
  if (timeout < kInSeconds) return std::chrono::microseconds(timeout);
  return std::chrono::seconds(timeout - kInSeconds);
}

}  // namespace errand::detail::wire
