// The remote memory that a link may offer besides its frames. Protocols do with messages whatever it lacks.
#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/types.h>
#include <errand/transport/memory/buffer.h>

#include <cstdint>
#include <memory>
#include <optional>

namespace errand::detail {

/// What a peer may do to an exposed region: any of these bits.
using Rights = uint8_t;
inline constexpr Rights kMayRead = 1, kMayWrite = 2, kMayUpdateAtomically = 4;

/// An update of one naturally aligned word, which yields what the word held before.
struct AtomicUpdate {
  enum class Operation : uint8_t { Add, And, Or, Xor, Swap, CompareSwap };

  Operation operation;
  uint8_t widthBytes;  ///< 4 or 8.
  uint64_t operand = 0;
  uint64_t expected = 0;  ///< For CompareSwap.

  /// Its bit in `LinkLimits::atomics`.
  constexpr uint16_t ability() const {
    return 1 << (static_cast<int>(operation) + (widthBytes == 8 ? 8 : 0));
  }
};

/// Lets a peer reach exposed memory. Only the link knows what the words mean.
struct RemoteKey {
  uint64_t address;
  uint64_t token;
  uint64_t detail;
};

/// The peer's right to some memory, which ends when this is destroyed. That happens before the link goes.
class MemoryGrant : Immovable {
 public:
  virtual ~MemoryGrant() = default;
  RemoteKey key{};
};

/// Hears the end of an operation that a link has started, once for each, never within a call to the
/// link but `handOver`, and in the order of the operations of one kind.
class Completion {
 public:
  virtual void onComplete(const Status& status) = 0;

 protected:
  ~Completion() = default;
};

/// Fetching a peer's memory, for rendezvous. Operations wait for room by themselves, and `Link::abandon`
/// gives them up.
class RemoteReads {
 public:
  /// Lets the peer `read` exactly `bytes`, or returns null if it cannot just now. Given `owner`, which holds
  /// the bytes, the peer may also `borrow` them.
  virtual std::unique_ptr<MemoryGrant> expose(Bytes bytes, const SharedBuffer* owner) = 0;

  /// Starts to fill `into` from `offset` within what the peer exposed. It ends as Unimplemented if the bytes
  /// should be asked for as messages instead.
  virtual void read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) = 0;

  /// What the peer exposed, in place, if it allows that.
  virtual std::optional<SharedBuffer> borrow(const RemoteKey&, size_t /*sizeBytes*/) { return std::nullopt; }

 protected:
  ~RemoteReads() = default;
};

/// Reads, writes and atomics on a peer's regions, without that peer's loop.
class RemoteRegions : public RemoteReads {
 public:
  /// Lets the peer work on exactly `bytes`, or returns null if it cannot just now. A `read` of such a region
  /// never ends as Unimplemented. An operation outside its range or rights ends with an error and does no
  /// harm, but one that comes after the MemoryGrant has gone fails the link.
  virtual std::unique_ptr<MemoryGrant> exposeRegion(MutableBytes bytes, Rights rights) = 0;

  /// These complete once they have taken effect at the peer: to flush is to wait for the completions. Until
  /// then `from` and `previous` are in use. They are not ordered with frames.
  virtual void write(const RemoteKey& key, uint64_t offset, Bytes from, Completion& completion) = 0;
  virtual void atomic(const RemoteKey& key, uint64_t offset, const AtomicUpdate& update, uint64_t& previous,
                      Completion& completion) = 0;
  /// Reads, writes and atomics that start after this take effect after those that started before.
  virtual void fence() = 0;

 protected:
  ~RemoteRegions() = default;
};

}  // namespace errand::detail
