#include <errand/transport/mlx5/direct_path.h>

#include <errand/transport/base/text.h>
#include <errand/transport/mlx5/devx_queues.h>
#include <errand/transport/mlx5/verbs_queues.h>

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

DirectPath::DirectPath(DeviceContext& context, bool isDc)
    : context_(context),
      doorbells_(context.loop().options().mlx5Doorbell, context.loop().counters()),
      atomics_(queryAtomics(context.device(), isDc)),
      isDc_(isDc) {}

Status DirectPath::open(const ibv_tm_cap* tags) {
  ibv_context* verbs = context_.device().context.get();
  plan_ = QueuePlan::make(context_.device(), options(), tags != nullptr, context_.receiveCapacity());
  const bool strided = plan_.multiPacket.used();
  // The first half of a large CQE has a payload or, for a fragment on DC, its sender's GID.
  const uint32_t receiveEntryBytes =
      options().mlx5Scatter == Mlx5Scatter::UpTo64 || (strided && isDc_) ? 128 : 64;
  Status status =
      sendCompletions_.open(verbs, context_.channel(), sendCapacity() + DeviceContext::kPathEntries, 64,
                            context_.completionVector());
  if (status) {
    // Buffers are posted again within a poll, before the device hears that their CQEs are free.
    uint32_t entries = (context_.receiveCapacity() + kPollBatch) * (strided ? plan_.strides.perSlot() : 1);
    // So are tags, each of which has two CQEs besides those of its commands.
    if (tags != nullptr) entries += 2 * tags->max_num_tags + tags->max_ops + 4 * kPollBatch;
    status = receiveCompletions_.open(verbs, context_.channel(), entries, receiveEntryBytes,
                                      context_.completionVector());
  }
  if (status) status = openQueues(tags);
  if (!status) return status;
  // What the device itself sends or finishes is never solicited.
  wakesOnlyIfSolicited_ = options().mlx5SolicitedWakeUps && tags == nullptr;
  if (deviceMemory_.open(context_.device(), context_.memory().get(), options().mlx5DeviceMemoryBytes))
    maxDeviceMemoryBytes_ = DeviceMemory::kBufferBytes;
  if (const std::string shortfall = plan_.shortfall(); !shortfall.empty()) {
    context_.loop().log(LogLevel::Warning, concat(context_.device().name, " runs ", shortfall));
    remark_ = shortfall;
  }
  return {};
}

Status DirectPath::openWithoutTags(const Status& why) {
  if (Status status = open(); !status || why) return status;
  const std::string note =
      concat("matching tags in software: ", context_.device().name, ": ", why.error().message());
  context_.loop().log(LogLevel::Info, note);
  remark_ += concat(remark_.empty() ? "" : "; ", note);
  return {};
}

Status DirectPath::openQueues(const ibv_tm_cap* tags) {
  if (plan_.devx.used()) {
    if (auto made = openDevxQueues(*this, tags)) {
      queues_ = *std::move(made);
    } else {
      plan_ = QueuePlan::make(context_.device(), options(), tags != nullptr, context_.receiveCapacity(),
                              made.error());
    }
  }
  if (!queues_) {
    // Verbs cannot match tags on DC.
    if (isDc_ && tags != nullptr) return plan_.devx.possible;
    auto made = openVerbsQueues(*this, tags);
    if (!made) return made.error();
    queues_ = *std::move(made);
  }
  receiveQueue_.open(queues_->receiveLayout(), plan_.receiveQueue);
  if (plan_.multiPacket.used())
    stridedQueue_ = std::make_unique<StridedQueue>(receiveQueue_, queues_->receiveLayout(), plan_.strides);
  return {};
}

// The entry that was meant never comes back. A list does without it, but a cycle would stop there for good.
void DirectPath::onUnknownEntry() {
  if (receiveQueue_.isCyclic())
    context_.fail(Error(ErrorCode::Failed, "it completed a receive that was never posted"));
}

bool DirectPath::tryMoveToDevice(Segment& packet) {
  if (!deviceMemory_.tryTake(packet)) return false;
  ++context_.loop().counters().mlx5DeviceMemorySends;
  return true;
}

Status DirectPath::postReceives(std::span<Slot* const> slots) {
  if (plan_.receiveQueue == Mlx5ReceiveQueue::TrueCyclic)
    context_.loop().counters().mlx5TrueCyclicPosts += slots.size();
  if (stridedQueue_) {
    stridedQueue_->post(slots);
  } else {
    receiveQueue_.post(slots);
  }
  return {};
}

bool DirectPath::arm() {
  if (!sendCompletions_.empty() || !receiveCompletions_.empty()) return false;
  // A CQE that slips in now raises its event at once, since arming says how far this side has read.
  sendCompletions_.arm(false);
  receiveCompletions_.arm(wakesOnlyIfSolicited_);
  return true;
}

}  // namespace errand::detail::mlx5
