#pragma once

#include <errand/protocols/data.h>
#include <errand/protocols/future.h>
#include <errand/protocols/memory_kind.h>
#include <errand/transport/base/security.h>

namespace errand {

class MemoryKey;
class Message;
struct Atomic;
namespace detail {
class Peer;
}  // namespace detail

/// Handlers are numbered from 0 to this.
inline constexpr uint32_t kMaxHandlerId = 65279;

/// Names a handler without a number that all parts of a program must agree on. Later releases add
/// fields at the end.
struct ReceiverName {
  std::string_view owner;  ///< At most 64 bytes.
  uint64_t id = 0;
};

/// Later releases add fields, so set them by name.
struct SendOptions {
  Protocol protocol = Protocol::Auto;
  /// The send finishes only once the receiver has accepted the message, and fails if it is refused.
  bool sync = false;
  /// Copies a payload that cannot leave at once, so that nothing is lent. Unless it is also `sync`, the
  /// result is then always ready at once.
  bool copy = false;
  /// What the payload's spans lie in. Null is host memory.
  MemoryKind* memory = nullptr;
};

/// One connection of a worker. Copies refer to the same one, and may outlive it and the worker. Dropping them
/// does not close it.
///
/// Messages of every kind reach the peer in the order sent. A send copies the header and borrows the payload
/// until its result is ready. Unless it is `sync`, success says only that; see `Worker::onLoss`.
class Endpoint {
 public:
  /// Refers to nothing. Using it throws.
  Endpoint() = default;
  explicit operator bool() const { return static_cast<bool>(peer_); }
  bool operator==(const Endpoint& other) const { return peer_.get() == other.peer_.get(); }

  /// An active message, for the handler that the peer gave to `Worker::onMessage`.
  Future<> send(uint32_t handlerId, Bytes header, const Source& payload,
                const SendOptions& options = {}) const;
  Future<> send(const ReceiverName& receiver, Bytes header, const Source& payload,
                const SendOptions& options = {}) const;
  /// An active message that waits at the peer's endpoint until it calls `pull`.
  Future<> push(Bytes header, const Source& payload, const SendOptions& options = {}) const;
  /// The oldest message that the peer has pushed. Those that had wholly arrived outlast the connection.
  Future<Message> pull() const;
  /// A message for `Worker::receiveTag`. With `sync`, it finishes once a receive has matched.
  Future<> sendTag(uint64_t tag, const Source& payload, const SendOptions& options = {}) const;
  size_t maxHeaderBytes() const;

  /// Work on a region that the peer exposed (remote_memory.h). Success means that it has taken effect there.
  /// These keep no order with messages, nor with each other unless a `fence` lies between.
  Future<> put(const MemoryKey& key, uint64_t offset, const Source& from) const;
  Future<> get(const MemoryKey& key, uint64_t offset, const Destination& into) const;
  Future<> atomic(const MemoryKey& key, uint64_t offset, const Atomic& update) const;
  /// Gives what the word held before.
  Future<uint64_t> fetchAtomic(const MemoryKey& key, uint64_t offset, const Atomic& update) const;
  /// Those that start after this take effect after those that started before.
  void fence() const;
  /// Ready once all that started before have ended at the peer, cancelled ones too. Each reports its own
  /// error; this fails if the connection ends first.
  Future<> flush() const;

  /// Ready when the handshake has ended. Nothing needs to wait for that.
  Future<> opened() const;
  /// Takes no more sends, lets those under way finish, and closes, all within `graceTime`. It succeeds if
  /// every message that was sent reached the peer. Dropping the result does not stop it.
  Future<> close() const;
  /// Closes now. Every operation on the endpoint ends.
  void abort() const;
  /// Why it has closed, if it has.
  Status status() const;

  /// Never 0, and never used again by the same worker.
  uint64_t id() const;
  /// The address that was dialled, or that the peer came from.
  const std::string& peerName() const;
  /// Empty until it is open.
  const std::string& transport() const;
  /// What the peer proved. Empty until it is open. New credentials replace it, so copy what you keep.
  const PeerIdentity& identity() const;
  /// Why no better transport is in use.
  std::string transportReason() const;

 private:
  friend class detail::Peer;
  detail::Rc<detail::Counted> peer_;
};

}  // namespace errand
