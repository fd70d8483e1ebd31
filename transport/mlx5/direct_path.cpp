#include <errand/transport/mlx5/direct_path.h>

namespace errand::detail::mlx5 {

Status DirectPath::check(const Device& device) {
  if (!kHasBarriers) return Error(ErrorCode::Unimplemented, "direct access needs x86-64 or AArch64");
  if (!mlx5dv_is_supported(device.context->device)) {
    return Error(ErrorCode::Unimplemented, "it is not an mlx5 device");
  }
  return {};
}

DirectPath::DirectPath(Hub& hub)
    : hub_(hub), doorbells_(hub.loop().options().mlx5Doorbell, hub.loop().counters()) {}

Status DirectPath::open() {
  ibv_context* context = hub_.device().context.get();
  const uint32_t receiveEntryBytes = options().mlx5Scatter == Mlx5Scatter::UpTo64 ? 128 : 64;
  Status status = sendCompletions_.open(context, hub_.channel(), hub_.sendCapacity(), 64);
  if (status) {
    // Buffers are posted again within a poll, before the device hears that their CQEs are free.
    status = receiveCompletions_.open(context, hub_.channel(), hub_.receiveCapacity() + kPollBatch,
                                      receiveEntryBytes);
  }
  if (!status) return status;
  return receiveQueue_.open(hub_.memory().get(), hub_.receiveCapacity(), options().mlx5ReceiveQueue);
}

Status DirectPath::postReceives(std::span<Slot* const> slots) {
  receiveQueue_.post(slots);
  return {};
}

bool DirectPath::arm() {
  if (!sendCompletions_.empty() || !receiveCompletions_.empty()) return false;
  // A CQE that slips in now raises its event at once, since arming says how far this side has read.
  sendCompletions_.arm(false);
  receiveCompletions_.arm(options().mlx5SolicitedWakeUps);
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
