// How a device's memory is offered on one host. Its handle lies in the owner's arena, so only a peer that the
// kernel lets read the owner's Buffers can have it.
#pragma once

#include <errand/transport/link_memory.h>
#include <errand/transport/loop.h>

namespace errand::detail {

/// In a key's `detail`: the rest names a DeviceExport in the arena, and `address` is the device's.
inline constexpr uint64_t kDeviceKey = 1ULL << 63;

struct DeviceExport {
  DeviceKind::PeerHandle handle;
  /// Of the allocation, in the owner's address space.
  uint64_t address;
};
static_assert(sizeof(DeviceExport) == 88);

/// Adds regions for the first pieces, and gives the Buffer that they name. That is empty if it added none.
SharedBuffer exportDevicePieces(Loop& loop, const Exposure& exposure, uint64_t token,
                                std::vector<RemoteRegion>& regions);

}  // namespace errand::detail
