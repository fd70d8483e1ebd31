#pragma once

#include <errand/transport/shm/device_exports.h>
#include <errand/transport/shm/offers.h>

#include <sys/uio.h>

namespace errand::detail {

struct ShmRead {
  RemoteKey key;
  uint64_t offset;
  MutableBytes into;
  Completion* completion;
};

/// Reads what the peer offers, in whichever way the kernel allows.
class ShmPeerMemory {
 public:
  ShmPeerMemory(Loop& loop, std::shared_ptr<ShmSession> session);

  static constexpr size_t kMaxReadsAtOnce = 64;
  /// They are all of one offer. Unimplemented means that the bytes must come as messages.
  Status read(std::span<const ShmRead> reads);
  std::optional<SharedBuffer> borrow(const RemoteKey& key, size_t sizeBytes);

  /// Whether the offer still does. What was read of it before this call is then good.
  bool stands(const RemoteKey& key) const;
  static Error withdrawn() { return {ErrorCode::Cancelled, "the sender withdrew the data"}; }
  /// Nothing unless the key is for device memory, and the peer's arena may be read.
  std::optional<DeviceExport> deviceExport(const RemoteKey& key);
  bool isThisProcess() const { return session_->peerProcess == session_->ownProcess; }

  /// Which ways of reading are not in use, and why.
  std::string remark() const;

 private:
  void openArena();
  bool mapArena();
  const std::byte* mapped(const RemoteKey& key, uint64_t offset, size_t sizeBytes);
  bool peerIsSpinning() const;
  /// Each list has room for one more.
  Status readProcess(iovec* local, iovec* remote, size_t count);

  Loop& loop_;
  const std::shared_ptr<ShmSession> session_;
  const Status reach_;   // Whether this process may look into the peer at all.
  Status processReads_;  // Whether it may use process_vm_readv.
  // Open from the start, so that the peer's Buffers outlast it. Mapped on first use, since the address space
  // would not hold the arenas of thousands of peers.
  Fd arenaFile_;
  Status arenaStatus_;
  std::optional<PeerLiveness> liveness_;  // From the first process read.
};

}  // namespace errand::detail
