// The frames that nodes exchange. docs/wire-format.md is their specification.
#pragma once

#include <errand/transport/link.h>

namespace errand::detail::wire {

/// The range of versions that this release speaks.
inline constexpr uint16_t kOldestVersion = 2;
inline constexpr uint16_t kNewestVersion = 2;
inline constexpr uint64_t kMagic = 0x0a0d444e41525245;  // "ERRAND\r\n"

/// The low byte of a frame's tag.
enum class Kind : uint8_t {
  Hello = 0x01,
  Welcome = 0x02,
  Reject = 0x03,
  Offer = 0x04,
  Answer = 0x05,
  Probe = 0x06,
  Select = 0x07,
  Parting = 0x08,
  Switch = 0x09,
  Resume = 0x0a,

  Message = 0x10,
  Fragment = 0x11,
  Ack = 0x12,
  Hold = 0x13,
  Admit = 0x14,
  Refuse = 0x15,
  Withdraw = 0x16,
  Cts = 0x17,
  Fin = 0x18,
  Goodbye = 0x19,
  Redial = 0x1a,
  Distrust = 0x1b,
  Parts = 0x1c,
  Keys = 0x1d,
  Window = 0x1e,
  Chunk = kChunkBit,
};

// Flags in a Message's tag. Its high 16 bits are the handler.
inline constexpr FrameTag kSync = 0x100;      ///< The sender awaits an ack.
inline constexpr FrameTag kExtended = 0x200;  ///< An Extent follows the header.
// Flag in an Ack's tag.
inline constexpr FrameTag kPing = 0x100;  ///< Answer with an Ack.

constexpr FrameTag tagOf(Kind kind) { return static_cast<FrameTag>(kind); }
constexpr Kind kindOf(FrameTag tag) { return static_cast<Kind>(tag & 0xff); }
constexpr FrameTag messageTag(uint16_t handler) { return tagOf(Kind::Message) | FrameTag{handler} << 16; }
constexpr FrameTag fragmentTag(uint32_t part) { return tagOf(Kind::Fragment) | part << 16; }

/// Handlers below this are Errand's own.
inline constexpr uint16_t kFirstUserHandler = 256;
/// Whether a message asks for new work: a call, a message of the messaging API, or a request for remote
/// memory. The others answer such work, or keep the two sides in step.
constexpr bool startsWork(uint16_t handler) {
  return handler == 1 || (handler >= 32 && handler <= 34) || (handler >= 64 && handler <= 67) ||
         handler >= kFirstUserHandler;
}
inline constexpr size_t kMaxHeaderBytes = 4096;
inline constexpr size_t kMaxAttachments = 4096;
/// Those whose RTSs are in the message's own frame. Parts frames announce the others before it.
inline constexpr size_t kMaxFramedAttachments = 128;
inline constexpr uint64_t kMaxPartBytes = (1ULL << 48) - 1;
/// Of all the attachments of one message that come in Fragments.
inline constexpr size_t kMaxFragmentedBytes = 256 << 10;
inline constexpr size_t kMaxErrorTextBytes = 1024;

/// Starts Hello and Welcome, before their fields. A Welcome gives the chosen version as both.
struct Greeting {
  uint64_t magic;
  uint16_t oldestVersion;
  uint16_t newestVersion;
  uint32_t reserved;
};

/// The fields of handshake frames.
enum Field : uint16_t {
  kFeatures = 1,
  kIncarnation = 2,
  kWantedIncarnation = 3,
  kTransports = 4,
  kCreditBytes = 5,
  kMaxMessageBytes = 6,
  kMaxBulkBytes = 7,
  kWindowCalls = 8,
  kWindowBytes = 9,
  kMaxActors = 10,
  kTransport = 11,
  kLinkAddress = 12,
  kErrorCode = 13,
  kReason = 14,
  kProof = 15,
  kRoute = 16,  ///< In a Reject: dial again, and start with a RoutingSlip that has this route.
  kConnections = 17,
  kContinues = 18,  ///< In a Hello: the name of the stream that this one is to replace.
  kPorts = 19,      ///< In an Offer or an Answer, for a transport that has a choice of paths.
  kPadding = 20,
};

/// Starts a Message. The header follows, padded to 8 bytes.
struct Prefix {
  uint16_t headerBytes;
  uint16_t creditUnits;  ///< Returned to the peer.
  uint32_t acked;        ///< The low bits of the number of the peer's messages that have had their ack.
};

/// Followed by an RTS for the payload, if that goes by rendezvous, then one for each framed attachment.
struct Extent {
  uint64_t payloadBytes;
  uint32_t attachments;
  uint32_t payloadHasRts;
};

enum class TransferMode : uint32_t {
  Offered,     ///< It comes in Chunks, when it is asked for.
  Inline,      ///< Its bytes come next, padded to 8.
  Fragmented,  ///< Its bytes come in Fragments, unasked.
  Readable,    ///< As Offered, or it can be read. Regions for its first bytes come next, and Keys when asked
               ///< for.
};

struct Rts {
  uint64_t sizeBytes;
  uint32_t regions;
  TransferMode mode;
};

using Region = RemoteRegion;

struct Ack {
  uint32_t acked;
  uint32_t creditUnits;
};

/// Hold, Admit, Refuse, Withdraw, FIN and Goodbye. The text of an error follows. In Redial and
/// Distrust, `message` counts the times that the connection has changed streams.
struct Notice {
  uint64_t message;  ///< Messages are numbered from 1 in each direction.
  uint32_t part;     ///< 0 is the payload, and attachments count from 1. In Refuse, a label or 0.
  uint32_t errorCode;
};

/// Starts a Parts frame. For each attachment that it announces, a word follows: the size, and kReadablePart.
struct PartsHead {
  uint64_t first;  ///< How many the next message's earlier Parts frames have announced.
};
inline constexpr uint64_t kReadablePart = 1ULL << 63;
/// In that word, or in the size of an RTS that offers its part: the bytes come from a call's parameters.
inline constexpr uint64_t kRelayedPart = 1ULL << 62;

/// Asks for a range of a part, after all that were asked for in this round, and says how far the receiver is.
struct Cts {
  uint64_t message;
  uint32_t part;
  /// Goes up when the receiver forgets its keys and what it has asked for.
  uint16_t round;
  /// 1 asks for Keys, and 0 for Chunks. The first 0 has the effect of a new round, and none follows it.
  uint16_t wantsKeys;
  uint64_t from;
  uint64_t upTo;
  /// Nothing before this will be read or asked for again.
  uint64_t doneUpTo;
};
/// Of one part: the ranges that the sender has yet to serve, the rounds, and the batches of regions that the
/// receiver has not finished with.
inline constexpr size_t kMaxAskedRanges = 256;
inline constexpr uint16_t kMaxRounds = 64;
inline constexpr size_t kMaxKeyBatches = 16;
inline constexpr size_t kMaxRegionsPerBatch = 240;

/// Starts a Keys frame. Regions follow, for the bytes from `offset` on. With none, no more keys will come.
struct KeysHead {
  uint64_t message;
  uint32_t part;
  uint32_t round;
  uint64_t offset;
};

/// The sender may have sent this many bytes in Chunks, over the life of the connection.
struct Window {
  uint64_t limitBytes;
};

struct ChunkHead {
  /// The window held this chunk back.
  static constexpr uint64_t kWaited = 1 << 14;
  /// Other parts are waiting for their turns.
  static constexpr uint64_t kCrowded = 1 << 15;

  uint64_t message;
  uint64_t offsetAndPart;

  static ChunkHead of(uint64_t message, uint32_t part, uint64_t offset, uint64_t flags = 0) {
    return {message, offset << 16 | flags | part};
  }
  uint32_t part() const { return offsetAndPart & (kWaited - 1); }
  uint64_t offset() const { return offsetAndPart >> 16; }
  bool has(uint64_t flag) const { return (offsetAndPart & flag) != 0; }
};

static_assert(sizeof(Greeting) == 16 && sizeof(Prefix) == 8 && sizeof(Extent) == 16 && sizeof(Rts) == 16);
static_assert(sizeof(Region) == 32 && sizeof(Ack) == 8 && sizeof(Notice) == 16 && sizeof(Cts) == 40);
static_assert(sizeof(ChunkHead) == kChunkHeadBytes && sizeof(KeysHead) == 24);
static_assert(sizeof(Prefix) + kMaxHeaderBytes + sizeof(Extent) + (kMaxFramedAttachments + 1) * sizeof(Rts) <
              kMinFrameLimitBytes);
static_assert(sizeof(KeysHead) + kMaxRegionsPerBatch * sizeof(Region) < kMinFrameLimitBytes);

/// Credit is counted in units of this many bytes. A frame also pays for what the receiver keeps about it.
inline constexpr size_t kCreditUnitBytes = 64;
constexpr uint32_t creditCost(size_t frameBytes, size_t rtsCount = 0) {
  return static_cast<uint32_t>((frameBytes + kCreditUnitBytes - 1) / kCreditUnitBytes + 4 + 4 * rtsCount);
}

}  // namespace errand::detail::wire
