// The remote memory that a link may offer besides its frames. Protocols do with messages whatever it lacks.
#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/types.h>
#include <errand/transport/memory/memory_kind.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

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

/// Consecutive bytes of what a peer has exposed, and the key that reads them.
struct RemoteRegion {
  uint64_t sizeBytes;
  RemoteKey key;
};

/// Hears the end of an operation that a link has started, once for each, never within a call to the
/// link but `handOver`, and in the order of the operations of one kind.
class Completion {
 public:
  virtual void onComplete(const Status& status) = 0;

 protected:
  ~Completion() = default;
};

/// The peer's right to some memory, which has ended once this is destroyed. That happens before the link
/// goes.
class MemoryGrant : Immovable {
 public:
  virtual ~MemoryGrant() = default;

  /// For a link on which destroying this would have to wait: starts to end the right, and returns true. The
  /// completion hears when it has, in the order of these calls, unless `Link::abandon` is given it first.
  virtual bool startRevoking(Completion&) { return false; }

  /// From `exposeRegion`: the key, and how many bytes it covers if not all.
  RemoteKey key{};
  uint64_t sizeBytes = UINT64_MAX;
};

/// Memory that a peer is to read as one run of bytes.
struct Exposure {
  /// At least one, and none empty. The list is lent for the call.
  std::span<const Bytes> pieces;
  /// What they lie in. Null is host memory.
  DeviceKind* device = nullptr;
  /// If given, it holds the one piece, and the peer may also `borrow` that.
  const SharedBuffer* owner = nullptr;
  /// At least 1.
  size_t maxRegions = 1;
};

/// Fetching a peer's memory, for rendezvous. Operations wait for room by themselves, and `Link::abandon`
/// gives them up.
class RemoteReads {
 public:
  /// Lets the peer `read` the first bytes of `exposure`: as many as suits the link, and at least one. It adds
  /// regions for exactly those, in order, cut as it likes. The regions may go in the next frame that is sent.
  /// Null, with nothing added, if it cannot just now.
  virtual std::unique_ptr<MemoryGrant> expose(const Exposure& exposure,
                                              std::vector<RemoteRegion>& regions) = 0;

  /// Starts to fill `into` from `offset` within a region. Several may be under way. It ends as Unimplemented
  /// if the bytes should be asked for as messages instead, and as Stale if their keys should be asked for
  /// again.
  virtual void read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) = 0;

  /// The same into a device's memory, if `LinkLimits::maxDeviceReadBytes` allows. If it ends as
  /// Unimplemented, the bytes are read into host memory instead.
  virtual void readIntoDevice(const RemoteKey&, uint64_t /*offset*/, MutableBytes /*into*/, DeviceKind&,
                              Completion&) {}

  /// Whether exposing this host memory is as cheap as exposing a Buffer, though it may lie in none.
  virtual bool keepsRegistered(Bytes) { return false; }

  /// What the peer exposed, in place, if it allows that.
  virtual std::optional<SharedBuffer> borrow(const RemoteKey&, size_t /*sizeBytes*/) { return std::nullopt; }

 protected:
  ~RemoteReads() = default;
};

/// Reads, writes and atomics on a peer's regions, without that peer's loop.
class RemoteRegions : public RemoteReads {
 public:
  /// Lets the peer work on exactly `bytes`, or on the first of them if pinning all would stop the loop: the
  /// rest takes further calls. Null if it cannot just now. A `read` of such a region never ends as
  /// Unimplemented. An operation outside its range or rights ends with an error and does no harm, but one
  /// that comes after the MemoryGrant has gone fails the link.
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
