#include <errand/transport/shm/device_exports.h>

#include <errand/transport/base/codec.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand::detail {
namespace {

// Large enough to lie in the arena.
constexpr size_t kTableBytes = 16 << 10;

uint64_t addressOf(Bytes bytes) { return reinterpret_cast<uintptr_t>(bytes.data()); }

}  // namespace

SharedBuffer exportDevicePieces(Loop& loop, const Exposure& exposure, uint64_t token,
                                std::vector<RemoteRegion>& regions) {
  Result<Buffer> table = loop.buffers().allocate(kTableBytes);
  const auto tableOffset = table ? loop.buffers().arenaOffset(table->bytes()) : std::nullopt;
  if (!tableOffset) return {};
  size_t usedBytes = 0;
  Bytes known;
  for (const Bytes piece : exposure.pieces.first(std::min(exposure.pieces.size(), exposure.maxRegions))) {
    if (addressOf(piece) - addressOf(known) >= known.size()) {
      const auto allocation = exposure.device->allocationOf(piece);
      const auto handle = allocation ? exposure.device->exportToPeer(*allocation) : allocation.error();
      if (!handle || usedBytes + sizeof(DeviceExport) > kTableBytes) break;
      known = allocation->bytes;
      ByteWriter(table->data() + usedBytes).write(DeviceExport{*handle, addressOf(known)});
      usedBytes += sizeof(DeviceExport);
    }
    const uint64_t entry = *tableOffset + usedBytes - sizeof(DeviceExport);
    regions.push_back({piece.size(), {addressOf(piece), token, kDeviceKey | (entry + 1)}});
  }
  return usedBytes > 0 ? SharedBuffer(*std::move(table)) : SharedBuffer();
}

}  // namespace errand::detail
