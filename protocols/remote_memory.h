// Regions that peers work on with `Endpoint::put`, `get` and `atomic`. docs/remote-memory.md describes them.
#pragma once

#include <errand/protocols/future.h>

#include <array>
#include <vector>

namespace errand {

class Endpoint;
class Messenger;
namespace detail::rma {
class Region;

/// How requests name a region.
struct Name {
  uint64_t id = 0;  ///< Never 0, and never used again by the same worker.
  std::array<uint64_t, 2> secret = {};
};
}  // namespace detail::rma

/// What peers may do. Later releases add fields, so set them by name.
struct ExposeOptions {
  bool read = false;
  bool write = false;
  bool atomics = false;
  /// Lets a NIC do the atomics, for as long as one NIC can do them all. That is not atomic against a CPU, so
  /// the words must then be updated only through this region: its owner uses `Worker::connectToSelf`.
  bool nativeAtomics = false;
};

/// An update of one word, whose address in the owner's memory must be a multiple of its width. Later releases
/// add fields at the end.
struct Atomic {
  enum Operation : uint8_t { Add, And, Or, Xor, Swap, CompareSwap };

  Operation operation = Add;
  uint64_t operand = 0;
  /// CompareSwap stores `operand` if the word holds this.
  uint64_t expected = 0;
  /// 4 or 8. With 4, only the low halves of the values count.
  uint8_t widthBytes = 8;
};

/// Names a region, and cannot be guessed. Whoever has it may use it on any endpoint to the region's worker.
class MemoryKey {
 public:
  /// Names nothing, so operations with it fail as Stale.
  MemoryKey() = default;
  /// 48 bytes. A later release may need more, and will still unpack these.
  std::vector<std::byte> pack() const;
  /// InvalidArgument if it is not a key or is damaged, and Unimplemented if its version is unknown.
  static Result<MemoryKey> unpack(Bytes packed);

  /// Of the region.
  uint64_t size() const { return sizeBytes_; }

 private:
  friend class Endpoint;
  friend class ExposedMemory;
  MemoryKey(const detail::rma::Name& name, uint64_t sizeBytes) : name_(name), sizeBytes_(sizeBytes) {}

  detail::rma::Name name_;
  uint64_t sizeBytes_ = 0;
};

/// Keeps a region exposed, and may outlive its worker. Dropping it revokes at once: by the time that returns,
/// nothing touches the memory. Over RDMA that can cost the connections of peers that are at work on it, which
/// waiting for `revoke` does not.
class [[nodiscard]] ExposedMemory {
 public:
  /// Refers to nothing. Using it throws.
  ExposedMemory() = default;
  ExposedMemory(ExposedMemory&&) noexcept = default;
  ExposedMemory& operator=(ExposedMemory&& other) noexcept;
  ~ExposedMemory();
  explicit operator bool() const { return static_cast<bool>(region_); }

  MemoryKey key() const;
  /// Makes the key stale, and lets operations under way finish, for up to `graceTime`. Once the result is
  /// ready, nothing touches the memory. Cancelling or dropping the result cuts the wait short.
  Future<> revoke();

 private:
  friend class Messenger;
  detail::rma::Region& region() const;

  detail::Rc<detail::Counted> region_;
};

}  // namespace errand
