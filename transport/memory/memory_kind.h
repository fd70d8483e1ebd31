// Memory that the CPU must not touch. docs/bulk.md says how to add a kind.
#pragma once

#include <errand/transport/memory/buffer.h>

#include <array>
#include <functional>
#include <string>

namespace errand {

class DeviceKind;

/// Memory that the CPU must not touch, such as a device's. Errand does arithmetic on its addresses, and
/// reaches its bytes only through these functions. They must not call into Errand. An exception counts as an
/// error.
class MemoryKind {
 public:
  /// A receive buffer of exactly this size. An error refuses the message, and reaches its sender.
  virtual Result<Buffer> allocate(size_t sizeBytes) = 0;
  /// `to` and `from` are of one size, and the host's side is lent for the call.
  virtual Status copyFromHost(MutableBytes to, Bytes from) = 0;
  virtual Status copyToHost(MutableBytes to, Bytes from) = 0;

  /// Null unless it is one.
  virtual DeviceKind* asDevice() { return nullptr; }

 protected:
  ~MemoryKind() = default;
};

/// A kind whose copies run in the background, and that an RDMA card or a peer on this host may reach
/// directly. None of these functions may block or throw. Later releases add functions that have defaults.
class DeviceKind : public MemoryKind {
 public:
  /// To be called once, on any thread, perhaps before the function that was given it returns.
  using Done = std::function<void(const Status&)>;
  enum class Direction : uint8_t { ToHost, FromHost, OnDevice };
  struct Copy {
    MutableBytes to;
    Bytes from;
  };
  /// What was allocated in one go.
  struct Allocation {
    Bytes bytes;
    /// Never used again in this process, even if the address is.
    uint64_t id = 0;
  };
  /// Names an allocation to another process.
  struct PeerHandle {
    /// Only a kind of the same family is asked to open it.
    std::array<char, 16> family{};
    std::array<std::byte, 64> bytes{};
  };

  DeviceKind* asDevice() final { return this; }

  /// The allocation that holds all of `bytes`. An error means that they are not memory of this kind.
  virtual Result<Allocation> allocationOf(Bytes bytes) = 0;
  /// Host memory that the device can copy to and from in the background.
  virtual Result<Buffer> allocateStaging(size_t sizeBytes) = 0;
  /// The host's side is from `allocateStaging`. `copies` is lent for the call, and its memory until `done`.
  virtual void startCopies(Direction direction, std::span<const Copy> copies, Done done) = 0;

  /// The user has named memory of this kind for a transfer, which leaves it alone until `ready`.
  virtual void whenReady(const Done& ready) { ready({}); }
  /// The user has started that transfer. The result is dropped once it no longer uses the memory.
  virtual Result<std::shared_ptr<const void>> holdLaterWork() { return std::shared_ptr<const void>(); }

  // For RDMA. A card tries the first of these two, and then the second. If both fail, transfers are staged.

  /// A dma-buf descriptor, which the caller closes, whose offset 0 is the start of the allocation.
  virtual Result<int> exportDmaBuf(const Allocation&) { return lacks("dma-buf"); }
  /// Makes it ready for plain registration by its address, which takes a peer-memory module in the kernel.
  virtual Status prepareForPeerMemory(const Allocation&) { return lacks("peer memory"); }
  /// A test of whether the allocation still exists, so that its registration can be dropped. It must work
  /// after this object has gone. Without one, the registration is dropped once it has been idle for a while.
  virtual std::function<bool()> watch(const Allocation&) { return nullptr; }
  /// As in /sys/bus/pci/devices, or empty. Cards near it are preferred.
  virtual std::string busAddress() { return {}; }

  // For peers on this host. If either fails, transfers are staged.

  virtual Result<PeerHandle> exportToPeer(const Allocation&) { return lacks("handles for peers"); }
  /// The peer's allocation, which `startCopies` can read for as long as the result lasts. That may be after
  /// this object has gone.
  virtual Result<SharedBuffer> openFromPeer(const PeerHandle&) { return lacks("handles for peers"); }

 protected:
  ~DeviceKind() = default;

 private:
  static Error lacks(const char* what) {
    return {ErrorCode::Unimplemented, std::string("this kind of memory has no ") + what};
  }
};

}  // namespace errand
