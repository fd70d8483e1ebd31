// The commands that make and destroy memory keys.

#include <fcntl.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "command.h"
#include "context.h"
#include "device.h"
#include "firmware.h"
#include "method.h"

namespace nic {
namespace {

// The kernel gives a window room for this many ranges.
constexpr uint32_t kWindowEntries = 4;

std::shared_ptr<void> ownMapping(void* start, size_t size) {
  return {start, [size](void* mapping) { munmap(mapping, size); }};
}

// A shared mapping that the CPU cannot read stands for another device's memory, which a peer-memory module
// would claim. The model reaches it through a second mapping.
bool viewPeerMemory(Domain::Region& region) {
  uint64_t lead = region.start % getpagesize();
  void* first = reinterpret_cast<void*>(region.start - lead);
  size_t size = lead + region.length;
  if (madvise(first, 1, MADV_POPULATE_READ) == 0) return false;
  void* view = mremap(first, 0, size, MREMAP_MAYMOVE);
  if (view == MAP_FAILED) return false;
  region.view = ownMapping(view, size);
  require(mprotect(view, size, PROT_READ | PROT_WRITE) == 0, EFAULT, "the memory cannot be reached");
  region.start = reinterpret_cast<uintptr_t>(view) + lead;
  return true;
}

}  // namespace

uint32_t Context::addRegion(uint32_t domainHandle, const Domain::Region& region) {
  const auto& domain = find(domains_, domainHandle);
  uint32_t key = device_.keys().takeForRegion(port_.card(), region.length);
  domain->add(key, region, settings_.pinLimitBytes);
  regions_[key] = domain;
  return key;
}

void Context::registerMemory(Command& command) {
  auto request = command.request<ib_uverbs_reg_mr>();
  Domain::Region region{request.start, request.length, request.hca_va, request.access_flags};
  if (wantsRelaxedOrdering) region.access |= IBV_ACCESS_RELAXED_ORDERING;
  bool peers = settings_.peerMemory != 0 && viewPeerMemory(region);
  ib_uverbs_reg_mr_resp reply{};
  reply.mr_handle = reply.lkey = reply.rkey = addRegion(request.pd_handle, region);
  counters.peerMemoryRegistrations += peers ? 1 : 0;
  command.reply(reply);
}

void Context::registerDmaBuf(Method& method) {
  require(settings_.dmaBuf != 0, EOPNOTSUPP, "dma-buf is off");
  int fd = method.value<uint32_t>(UVERBS_ATTR_REG_DMABUF_MR_FD);
  auto offset = method.value<uint64_t>(UVERBS_ATTR_REG_DMABUF_MR_OFFSET);
  auto length = method.value<uint64_t>(UVERBS_ATTR_REG_DMABUF_MR_LENGTH);
  require((method.value<uint32_t>(UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS) & IBV_ACCESS_MW_BIND) == 0, EINVAL,
          "a dma-buf takes no such access flag");
  struct stat file {};
  require(fstatat(fd, "", &file, AT_EMPTY_PATH) == 0, EBADF, "no such descriptor");
  require(length != 0 && offset + length <= static_cast<uint64_t>(file.st_size), EINVAL,
          "outside the dma-buf");
  void* view = mmap(nullptr, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  require(view != MAP_FAILED, EINVAL, "the descriptor is no dma-buf");
  uint32_t key = addRegion(method.handle(UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE),
                           {.start = reinterpret_cast<uintptr_t>(view) + offset,
                            .length = length,
                            .deviceAddress = method.value<uint64_t>(UVERBS_ATTR_REG_DMABUF_MR_IOVA),
                            .access = method.value<uint32_t>(UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS),
                            .view = ownMapping(view, offset + length)});
  ++counters.dmaBufRegistrations;
  method.handle(UVERBS_ATTR_REG_DMABUF_MR_HANDLE) = key;
  method.reply(UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, key);
  method.reply(UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, key);
}

void Context::deregisterMemory(Command& command) {
  uint32_t key = command.request<ib_uverbs_dereg_mr>().mr_handle;
  device_.keys().giveBackOfRegion(port_.card(), find(regions_, key)->remove(key), key);
  regions_.erase(key);
}

uint32_t Context::addIndirect(uint32_t domainHandle, uint32_t maxEntries, bool throughDevx) {
  const auto& domain = find(domains_, domainHandle);
  uint32_t key = device_.keys().takeIndirect(port_.card());
  domain->addIndirect(throughDevx ? key & ~0xffU : key, maxEntries);
  indirect_[key] = domain;
  return key;
}

void Context::removeIndirect(uint32_t handle) {
  find(indirect_, handle)->removeIndirect(handle);
  indirect_.erase(handle);
  device_.keys().giveBackIndirect(port_.card(), handle);
}

void Context::createWindow(Command& command) {
  auto request = command.request<ib_uverbs_alloc_mw>();
  require(settings_.windows != 0, EOPNOTSUPP, "windows are off");
  require(request.mw_type == IBV_MW_TYPE_1 || request.mw_type == IBV_MW_TYPE_2, EINVAL, "no such type");
  ib_uverbs_alloc_mw_resp reply{};
  reply.mw_handle = reply.rkey = addIndirect(request.pd_handle, kWindowEntries, false);
  command.reply(reply);
}

void Context::createIndirectKey(Method& method) {
  IndirectKeyRequest request = readCreateKey(method.input(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN));
  uint32_t key = addIndirect(request.domain, request.maxEntries, true);
  answerCreate(method.output(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT), key >> 8);
  method.handle(MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE) = key;
}

}  // namespace nic
