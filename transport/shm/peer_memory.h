#pragma once

#include <errand/transport/shm/offers.h>

namespace errand::detail {

/// Reads what the peer offers, in whichever way the kernel allows.
class ShmPeerMemory {
 public:
  ShmPeerMemory(Loop& loop, std::shared_ptr<ShmSession> session);

  /// Unimplemented means that the bytes must come as messages.
  Status read(const RemoteKey& key, uint64_t offset, MutableBytes into);
  std::optional<SharedBuffer> borrow(const RemoteKey& key, size_t sizeBytes);

  /// Which ways of reading are not in use, and why.
  std::string remark() const;

 private:
  void openArena();
  bool mapArena();
  const std::byte* mapped(const RemoteKey& key, uint64_t offset, size_t sizeBytes);
  bool peerIsSpinning() const;
  Status readProcess(uint64_t address, MutableBytes into);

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
