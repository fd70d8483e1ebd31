#include <errand/transport/mlx5/device_memory.h>

#include <errand/transport/mlx5/barriers.h>

#include <infiniband/mlx5dv.h>

namespace errand::detail::mlx5 {

uint64_t DeviceMemory::capacityOf(const Device& device) {
  ibv_device_attr_ex attributes{};
  return ibv_query_device_ex(device.context.get(), nullptr, &attributes) == 0 ? attributes.max_dm_size : 0;
}

bool DeviceMemory::open(const Device& device, ibv_pd* domain, uint64_t mostBytes) {
  ibv_alloc_dm_attr wanted{};
  for (uint64_t buffers = std::min(mostBytes, capacityOf(device)) / kBufferBytes; buffers > 0 && !memory_;
       buffers /= 2) {
    wanted.length = buffers * kBufferBytes;
    memory_.reset(ibv_alloc_dm(device.context.get(), &wanted));
  }
  if (!memory_) return false;
  region_.reset(ibv_reg_dm_mr(domain, memory_.get(), 0, wanted.length, IBV_ACCESS_ZERO_BASED));
  mlx5dv_dm layout{};
  mlx5dv_obj object{};
  object.dm = {memory_.get(), &layout};
  if (!region_ || mlx5dv_init_obj(&object, MLX5DV_OBJ_DM) != 0) {
    region_.reset();
    memory_.reset();
    return false;
  }
  mapping_ = static_cast<std::byte*>(layout.buf);
  for (uint32_t offset = 0; offset < wanted.length; offset += kBufferBytes) free_.push_back(offset);
  return true;
}

bool DeviceMemory::tryTake(Segment& segment) {
  if (free_.empty()) return false;
  const uintptr_t offset = free_.back();
  free_.pop_back();
  // The device takes only whole, aligned words, which memcpy does not promise.
  for (uint32_t at = 0; at < segment.sizeBytes; at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, segment.data + at, sizeof word);
    storeOnce(mapping_ + offset + at, word);
  }
  flushStores();
  segment = {reinterpret_cast<const std::byte*>(offset), segment.sizeBytes, region_->lkey};
  return true;
}

}  // namespace errand::detail::mlx5
