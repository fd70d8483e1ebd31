// The commands that exist only as ioctls: device memory and DEVX.

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <sys/eventfd.h>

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
  switch (method.code()) {
    case Method::codeOf(MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER):
      return answerQuery(method.input(MLX5_IB_ATTR_DEVX_OTHER_CMD_IN),
                         method.output(MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT), settings_);
    case Method::codeOf(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_MODIFY):
      method.output(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_OUT);
      return changeState(method.input(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_IN),
                         *find(qps_, method.handle(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_HANDLE)), port_.roce());

    case Method::codeOf(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_CREATE):
      return createIndirectKey(method);
    case Method::codeOf(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_DESTROY):
      return removeIndirect(method.handle(MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE));

    // UCX asks for no capabilities unless it can make these two, although only DEVX objects would use them.
    case Method::codeOf(MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD, MLX5_IB_METHOD_DEVX_ASYNC_EVENT_FD_ALLOC): {
      __u64& handle = method.handle(MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_HANDLE);
      int channel = eventfd(0, EFD_CLOEXEC);
      require(channel >= 0, errno, "cannot make an event channel");
      handle = channel;
      return;
    }
    case Method::codeOf(MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_REG):
      return pinForDevx(method);
    case Method::codeOf(MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_DEREG):
      removeUnused(pinnedForDevx_, method.handle(MLX5_IB_ATTR_DEVX_UMEM_DEREG_HANDLE));
      return;

    default:
      throw Refusal{EPROTONOSUPPORT, "the method is not modelled"};
  }
}

void Context::pinForDevx(Method& method) {
  auto start = method.value<uint64_t>(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR);
  auto holder = std::make_shared<Domain>();
  holder->add(0,
              {start, method.value<uint64_t>(MLX5_IB_ATTR_DEVX_UMEM_REG_LEN), start,
               method.value<uint32_t>(MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS)},
              settings_.pinLimitBytes);
  method.handle(MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE) = ++lastHandle_;
  method.reply(MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID, lastHandle_);
  pinnedForDevx_[lastHandle_] = std::move(holder);
}

}  // namespace nic
