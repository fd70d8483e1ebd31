#pragma once

#include <errand/protocols/message.h>

#include <functional>
#include <optional>
#include <vector>

namespace errand {

class ExposedMemory;
struct ExposeOptions;
namespace detail {
class MessengerCore;
class Tags;
}  // namespace detail

/// The peer that a tag receive wants, made from its Endpoint. It owns nothing, so that a filter can be
/// written within `co_await`, where g++ 12 would destroy an Endpoint twice.
class TagSource {
 public:
  TagSource() = default;
  TagSource(const Endpoint& endpoint);
  explicit operator bool() const { return peerId_ != 0; }
  bool operator==(const TagSource&) const = default;

 private:
  friend class detail::Tags;
  const void* owner_ = nullptr;
  uint64_t peerId_ = 0;
};

/// Which tag messages are wanted. Later releases add fields, so set them by name.
struct TagFilter {
  uint64_t tag = 0;
  /// The bits of the tag that must be equal.
  uint64_t mask = UINT64_MAX;
  /// An Endpoint. Empty is any peer.
  TagSource from = {};
};

/// Later releases add fields.
struct TagInfo {
  uint64_t tag = 0;
  uint64_t sizeBytes = 0;
  Endpoint from = {};
};

/// What a worker holds at this moment. All but the first two are 0 when it is at rest. Later releases add
/// fields.
struct WorkerGauges {
  uint64_t endpoints = 0;
  uint64_t bufferBytes = 0;      ///< In Buffers of 16 KiB and more, whoever holds them.
  uint64_t operations = 0;       ///< Whose result is not ready.
  uint64_t openSends = 0;        ///< Queued, moving, or awaiting an ack; cancelled ones too.
  uint64_t queuedSends = 0;      ///< Those that wait for a connection, for room or for credit.
  uint64_t waitingReceives = 0;  ///< Tag receives and pulls that have no message yet.
  uint64_t keptMessages = 0;     ///< Unexpected, waiting to be pulled, or moved out and undecided.
  uint64_t keptBytes = 0;        ///< What those count against `maxKeptBytes`.
  uint64_t heldCreditBytes = 0;  ///< What peers cannot have back until kept messages are received.
  uint64_t openTransfers = 0;    ///< Payloads announced to this worker and not yet fetched or declined.
  uint64_t exposedRegions = 0;   ///< Not yet revoked.
  uint64_t openRemoteOps = 0;    ///< Puts, gets, atomics and flushes, started or served here; cancelled too.
  uint64_t grantsGiven = 0;      ///< Native keys to this worker's regions that peers hold.
  uint64_t grantsHeld = 0;       ///< Native keys that this worker holds.
};

/// Receives active messages and tag messages, and exposes memory. A Worker is one, and so is what
/// `Node::messaging` gives. Where these comments say "the worker", they mean either.
class Messenger : detail::Immovable {
 public:
  /// Runs on the header, in the order of arrival. If it throws before deciding, that refuses the message.
  using Handler = std::function<void(Message&)>;
  using ErrorCallback = std::function<void(const Endpoint&, const Error&)>;

  /// Those that have not closed, oldest first.
  std::vector<Endpoint> endpoints() const;

  // Each of these replaces the callback before it. Null removes it.
  /// A message for which there is no handler is refused as Unimplemented.
  void onMessage(uint32_t handlerId, Handler handler);
  void onMessage(const ReceiverName& receiver, Handler handler);
  /// A peer has connected. No handler has seen a message of its yet.
  void onAccept(std::function<void(const Endpoint&)> callback);
  /// An endpoint has closed, for whatever reason but the worker's own end.
  void onClose(ErrorCallback callback);
  /// A message whose send had succeeded was then refused, or was a copy that could not be sent. Without this
  /// callback, that is logged.
  void onLoss(ErrorCallback callback);

  /// Receives the oldest waiting message that the filter admits, or else the first to come that no earlier
  /// receive takes. Truncation is as for `Message::receive`. Once it has a message, `cancel` has no effect.
  Future<TagInfo> receiveTag(const TagFilter& filter, const Destination& into);
  Future<TagInfo> receiveTag(const TagFilter& filter, const Destination& into, const ReceiveOptions& options);
  /// The waiting message that `receiveTag` would get. Neither of these runs the loop.
  std::optional<TagInfo> probeTag(const TagFilter& filter) const;
  /// Takes that message, so that no receive can.
  std::optional<Message> claimTag(const TagFilter& filter);

  /// Lets peers that are given its key work on `bytes`, which must last until that is revoked.
  Result<ExposedMemory> expose(MutableBytes bytes, const ExposeOptions& options);

  WorkerGauges gauges() const;

 protected:
  explicit Messenger(detail::MessengerCore& core) : messenger_(core) {}
  ~Messenger() = default;

 private:
  detail::MessengerCore& messenger_;
};

}  // namespace errand
