#include <errand/transport/mlx5/direct_path.h>

#include <errand/transport/base/text.h>

namespace errand::detail::mlx5 {

Status DirectPath::check(const Device& device) {
  if (!kHasBarriers) return Error(ErrorCode::Unimplemented, "direct access needs x86-64 or AArch64");
  if (!mlx5dv_is_supported(device.context->device)) {
    return Error(ErrorCode::Unimplemented, "it is not an mlx5 device");
  }
  return {};
}

std::string DirectPath::describe(const Device& device, bool onDc) {
  const uint16_t updates = queryAtomics(device, onDc).updates;
  const uint64_t memoryBytes = DeviceMemory::capacityOf(device);
  return concat((updates & ~AtomicAbilities::kOfVerbs) != 0 ? "" : "no ", "extended atomics, ",
                memoryBytes > 0 ? formatBytes(memoryBytes) + " of" : "no", " device memory");
}

DirectPath::DirectPath(DeviceContext& context, AtomicAbilities atomics)
    : context_(context),
      doorbells_(context.loop().options().mlx5Doorbell, context.loop().counters()),
      atomics_(atomics) {}

Status DirectPath::open(const ibv_tm_cap* tags) {
  ibv_context* verbs = context_.device().context.get();
  const uint32_t receiveEntryBytes = options().mlx5Scatter == Mlx5Scatter::UpTo64 ? 128 : 64;
  Status status =
      sendCompletions_.open(verbs, context_.channel(), sendCapacity() + DeviceContext::kPathEntries, 64,
                            context_.completionVector());
  if (status) {
    // Buffers are posted again within a poll, before the device hears that their CQEs are free.
    uint32_t entries = context_.receiveCapacity() + kPollBatch;
    // So are tags, each of which has two CQEs besides those of its commands.
    if (tags != nullptr) entries += 2 * tags->max_num_tags + tags->max_ops + 4 * kPollBatch;
    status = receiveCompletions_.open(verbs, context_.channel(), entries, receiveEntryBytes,
                                      context_.completionVector());
  }
  if (status) {
    status = receiveQueue_.open(context_.memory().get(), context_.receiveCapacity(),
                                options().mlx5ReceiveQueue, tags, receiveCompletions_.get());
  }
  if (!status) return status;
  // What the device itself sends or finishes is never solicited.
  wakesOnlyIfSolicited_ = options().mlx5SolicitedWakeUps && tags == nullptr;
  if (deviceMemory_.open(context_.device(), context_.memory().get(), options().mlx5DeviceMemoryBytes))
    maxDeviceMemoryBytes_ = DeviceMemory::kBufferBytes;
  return {};
}

bool DirectPath::tryMoveToDevice(Segment& packet) {
  if (!deviceMemory_.tryTake(packet)) return false;
  ++context_.loop().counters().mlx5DeviceMemorySends;
  return true;
}

Status DirectPath::postReceives(std::span<Slot* const> slots) {
  receiveQueue_.post(slots);
  return {};
}

bool DirectPath::arm() {
  if (!sendCompletions_.empty() || !receiveCompletions_.empty()) return false;
  // A CQE that slips in now raises its event at once, since arming says how far this side has read.
  sendCompletions_.arm(false);
  receiveCompletions_.arm(wakesOnlyIfSolicited_);
  return true;
}

mlx5dv_qp_init_attr DirectPath::receiverAttributes() const {
  mlx5dv_qp_init_attr attributes{};
  if (options().mlx5Scatter == Mlx5Scatter::Off) {
    attributes.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
    attributes.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
  }
  return attributes;
}

}  // namespace errand::detail::mlx5
