// The commands that exist only as ioctls: device memory and DEVX.

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <sys/mman.h>

#include "context.h"
#include "device.h"
#include "firmware.h"
#include "method.h"

namespace nic {

void Context::execute(Method& method) {
  if (method.ofDriver()) return executeDevx(method);
  switch (method.code()) {
    case Method::codeOf(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC):
      return allocateDeviceMemory(method);
    case Method::codeOf(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_FREE):
      removeUnused(deviceMemory_, method.handle(UVERBS_ATTR_FREE_DM_HANDLE));
      return;
    case Method::codeOf(UVERBS_OBJECT_MR, UVERBS_METHOD_DM_MR_REG):
      return registerDeviceMemory(method);
    case Method::codeOf(UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR):
      return registerDmaBuf(method);
    default:
      throw Refusal{ENOTTY, nullptr};  // Makes libibverbs write its commands instead.
  }
}

void Context::allocateDeviceMemory(Method& method) {
  require(method.value<uint64_t>(MLX5_IB_ATTR_ALLOC_DM_REQ_TYPE) == MLX5DV_DM_TYPE_MEMIC, EOPNOTSUPP,
          "steering memory is not modelled");
  auto memory = std::make_shared<DeviceMemory>(window_, method.value<uint64_t>(UVERBS_ATTR_ALLOC_DM_LENGTH),
                                               method.value<uint32_t>(UVERBS_ATTR_ALLOC_DM_ALIGNMENT),
                                               settings_.deviceMemoryBytes);
  method.reply(MLX5_IB_ATTR_ALLOC_DM_RESP_START_OFFSET, uint64_t{0});
  method.reply(MLX5_IB_ATTR_ALLOC_DM_RESP_PAGE_INDEX, memory->firstPage());
  method.handle(UVERBS_ATTR_ALLOC_DM_HANDLE) = ++lastHandle_;
  deviceMemory_[lastHandle_] = std::move(memory);
}

void Context::registerDeviceMemory(Method& method) {
  const auto& memory = find(deviceMemory_, method.handle(UVERBS_ATTR_REG_DM_MR_DM_HANDLE));
  auto offset = method.value<uint64_t>(UVERBS_ATTR_REG_DM_MR_OFFSET);
  auto length = method.value<uint64_t>(UVERBS_ATTR_REG_DM_MR_LENGTH);
  auto access = method.value<uint32_t>(UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS);
  std::span<uint8_t> bytes = memory->bytes();
  require(offset <= bytes.size() && length <= bytes.size() - offset, EINVAL, "outside the device memory");
  uint32_t key = addRegion(method.handle(UVERBS_ATTR_REG_DM_MR_PD_HANDLE),
                           {reinterpret_cast<uintptr_t>(bytes.data()) + offset, length, 0, access, memory});
  method.handle(UVERBS_ATTR_REG_DM_MR_HANDLE) = key;
  method.reply(UVERBS_ATTR_REG_DM_MR_RESP_LKEY, key);
  method.reply(UVERBS_ATTR_REG_DM_MR_RESP_RKEY, key);
}

void Context::executeDevx(Method& method) {
  if (settings_.devx == 0) throw Refusal{EPROTONOSUPPORT, nullptr};
  require(settings_.devx != Settings::kOnlyQueries ||
              method.code() == Method::codeOf(MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER),
          EINVAL, "the context has no DEVX user id");
  switch (method.code()) {
    case Method::codeOf(MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER):
      return answerQuery(method.input(MLX5_IB_ATTR_DEVX_OTHER_CMD_IN),
                         method.output(MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT), settings_, port().roce());
    case Method::codeOf(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_MODIFY):
      return modifyDevxObject(method);
    case Method::codeOf(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_QUERY):
      return describeQp(method.input(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN),
                        method.output(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT),
                        *find(qps_, method.handle(MLX5_IB_ATTR_DEVX_OBJ_QUERY_HANDLE)));
    case Method::codeOf(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_CREATE):
      return createDevxObject(method);
    case Method::codeOf(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_DESTROY):
      return destroyDevxObject(method.handle(MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE));
    case Method::codeOf(MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_QUERY_UAR):
      return method.reply(MLX5_IB_ATTR_DEVX_QUERY_UAR_DEV_IDX,
                          doorbells_.pageOf(method.value<uint32_t>(MLX5_IB_ATTR_DEVX_QUERY_UAR_USER_IDX)));

    case Method::codeOf(MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD, MLX5_IB_METHOD_DEVX_ASYNC_EVENT_FD_ALLOC): {
      require(method.value<uint32_t>(MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_FLAGS) ==
                  MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA,
              EOPNOTSUPP, "events with data are not modelled");
      __u64& handle = method.handle(MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_HANDLE);
      handle = devxEvents_.emplace_back(device_.events().openEvents(EventQueue::Kind::kDevx))->fd();
      return;
    }
    case Method::codeOf(MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_SUBSCRIBE_EVENT):
      return subscribe(method);

    case Method::codeOf(MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_REG):
      return pinForDevx(method);
    case Method::codeOf(MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_DEREG):
      removeUnused(umems_, method.handle(MLX5_IB_ATTR_DEVX_UMEM_DEREG_HANDLE));
      return;

    default:
      throw Refusal{EPROTONOSUPPORT, "the method is not modelled"};
  }
}

// Like the rings that verbs makes, it does not count against pin_limit_bytes.
void Context::pinForDevx(Method& method) {
  auto start = method.value<uint64_t>(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR);
  auto length = method.value<uint64_t>(MLX5_IB_ATTR_DEVX_UMEM_REG_LEN);
  uint64_t lead = start % getpagesize();
  require(length != 0 && start + length > start, EINVAL, "bad length");
  require(msync(reinterpret_cast<void*>(start - lead), lead + length, MS_ASYNC) == 0, EFAULT,
          "the memory is not mapped");
  method.handle(MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE) = ++lastHandle_;
  method.reply(MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID, lastHandle_);
  umems_[lastHandle_] = std::make_shared<Umem>(std::span(reinterpret_cast<uint8_t*>(start), length));
}

}  // namespace nic
