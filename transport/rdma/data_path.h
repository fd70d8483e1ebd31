// The part of an RDMA transport that posts work and polls for completions. All else is shared.
#pragma once

#include <errand/transport/link.h>
#include <errand/transport/rdma/route.h>

namespace errand::detail {

class Binder;
class Cards;
class DeviceContext;
class SendQueue;
struct LinkRequest;
struct Path;

/// One buffer of a pool.
struct Slot {
  static constexpr size_t kBytes = 8192;

  std::byte* data;
  uint32_t localKey;
};

/// The most that is sent at once. The rest of a receive buffer is for a header of the data path's own.
inline constexpr size_t kMaxPacketBytes = Slot::kBytes - 64;
static_assert(kMaxPacketBytes == 8128, "peers rely on it");

struct Segment {
  const std::byte* data = nullptr;
  uint32_t sizeBytes = 0;
  uint32_t localKey = 0;
};

/// The atomic operations of one end.
struct AtomicAbilities {
  static constexpr uint16_t kOfVerbs = AtomicUpdate{AtomicUpdate::Operation::Add, 8}.ability() |
                                       AtomicUpdate{AtomicUpdate::Operation::CompareSwap, 8}.ability();
  static AtomicAbilities ofVerbs(const Device& device) {
    return {device.attributes.atomic_cap != IBV_ATOMIC_NONE ? kOfVerbs : uint16_t{0}};
  }

  /// As `LinkLimits::atomics`.
  uint16_t updates = 0;
  /// The sum of the widths, in bytes, at which the old value comes big-endian.
  uint8_t bigEndianWidths = 0;
};

/// One work request. A write of no bytes has no key, and only shows that earlier work has arrived.
struct Work {
  /// Only mlx5 paths are given the two that start with a tag header. The second has immediate data, in
  /// `remoteKey`. Only `verbs` is given Prepared, for which `remoteAddress` points to an ibv_send_wr.
  enum class Kind : uint8_t { Send, TagSend, TagSendWithImmediate, Read, Write, Atomic, Prepared };

  bool isSend() const { return kind <= Kind::TagSendWithImmediate; }

  Kind kind = Kind::Send;
  bool signalled = false;
  bool fenced = false;
  /// `first` is all there is, and is valid only until it has been posted.
  bool inlined = false;
  uint32_t remoteKey = 0;
  uint64_t remoteAddress = 0;
  /// Either may be empty. Only a send has a second. An atomic's first receives the old value.
  Segment first{};
  Segment second{};
  AtomicUpdate update{};
};

/// What carries one send queue's work to its peer: an RC queue pair, or on DC a share of the port's.
/// Destroying it ends all access to memory.
class QueuePair : Immovable {
 public:
  virtual ~QueuePair() = default;

  /// As for a Link.
  virtual ByteVector address() const = 0;
  virtual Status connect(Bytes peerAddress) = 0;

  /// Posts the send queue's work numbered from `begin` up to `end`, with one doorbell, and returns the number
  /// of the first that it did not take. If that is not `end`, it fails the send queue, or wakes it when it
  /// can take more.
  virtual uint64_t post(uint64_t begin, uint64_t end) = 0;
  /// Sends and receives nothing more. What has been posted is soon reported to the send queue, mostly as
  /// failed.
  virtual void halt() = 0;

  /// What grants keys for the peer to use through this. Null if there are no windows.
  virtual Binder* binder() = 0;

  uint32_t maxInlineBytes() const { return maxInlineBytes_; }
  const AtomicAbilities& atomics() const { return atomics_; }

 protected:
  uint32_t maxInlineBytes_ = 0;
  AtomicAbilities atomics_;
};

/// What a link is made of.
struct LinkParts {
  std::shared_ptr<DeviceContext> context;
  std::unique_ptr<SendQueue> sendQueue;
  const Path& path;
  const LinkRequest& request;
  Cards& cards;
};

/// The completion queues and the shared receive queue of one device. It outlives its queue pairs.
class DataPath : Immovable {
 public:
  virtual ~DataPath() = default;

  /// It must hold `SendQueue::kDepth` work requests.
  virtual Result<std::unique_ptr<QueuePair>> createQueuePair(SendQueue& sendQueue, const Route& route) = 0;
  /// An RdmaLink, unless the path needs more of one.
  virtual std::unique_ptr<Link> createLink(LinkParts parts);
  virtual Status postReceives(std::span<Slot* const> slots) = 0;
  /// Whether its queue pairs are likely to have a `binder`.
  virtual bool hasWindows() const = 0;
  /// The kernel frees the entry of a GID that has gone only once nothing uses it.
  virtual void onAddressesChanged() {}
  /// What the options asked for and it could not do, and why.
  virtual std::string remark() const { return {}; }

  // These do a bounded amount of work, and say whether there was any.
  /// Reports to `SendQueue::onCompleted` and `SendQueue::fail`, which call nobody, so this may be called at
  /// any time.
  virtual bool pollSends() = 0;
  /// Reports each buffer to `DeviceContext::onReceived`, which may post, poll for sends, and halt or destroy
  /// queue pairs.
  virtual bool pollReceives() = 0;

  /// Has the next completion of either kind raise an event on the device context's channel, and returns true;
  /// or returns false if there is one to poll now.
  virtual bool arm() = 0;

  /// Moves a packet of up to `maxDeviceMemoryBytes()` into the device's own memory, if there is room.
  virtual bool tryMoveToDevice(Segment& /*packet*/) { return false; }
  virtual void freeOnDevice(const Segment& /*packet*/) {}
  uint32_t maxDeviceMemoryBytes() const { return maxDeviceMemoryBytes_; }

 protected:
  uint32_t maxDeviceMemoryBytes_ = 0;
};

/// What tells one RDMA transport from another.
struct DataPathKind {
  std::string_view name;
  /// Why the device will not do, if it will not.
  Status (*check)(const Device& device);
  Result<std::unique_ptr<DataPath>> (*create)(DeviceContext& context);
  /// Why this link is better left to another transport, if it is. May be null.
  Status (*checkRequest)(const Options& options, const LinkRequest& request) = nullptr;
  /// The offloads that the device has, for an operator. May be null.
  std::string (*describe)(const Device& device, const Options& options) = nullptr;
  /// Its links share queue pairs, and wait for as long as the receiver has no buffer. So there can be far
  /// more.
  bool sharesQueuePairs = false;
};

}  // namespace errand::detail
