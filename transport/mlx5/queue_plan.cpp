#include <errand/transport/mlx5/queue_plan.h>

#include <errand/transport/base/text.h>
#include <errand/transport/mlx5/devx_queues.h>
#include <errand/transport/mlx5/tag_list.h>

namespace errand::detail::mlx5 {
namespace {

constexpr std::pair<Feature QueuePlan::*, std::string_view> kFeatures[] = {
    {&QueuePlan::devx, "DEVX queues and events"},
    {&QueuePlan::trueCyclic, "true cyclic receive queue"},
    {&QueuePlan::multiPacket, "multi-packet receives"},
    {&QueuePlan::tuning, "ack frequency and backoff"}};

Status unless(bool holds, std::string why) {
  return holds ? Status() : Error(ErrorCode::Unimplemented, std::move(why));
}

// The least among the ports that are up.
uint32_t mtuBytesOf(const Device& device, const Options& options) {
  uint32_t least = options.rdmaMtuBytes;
  for (int number = 1; number <= device.attributes.phys_port_cnt; ++number) {
    ibv_port_attr port{};
    if (ibv_query_port(device.context.get(), number, &port) == 0 && port.state == IBV_PORT_ACTIVE)
      least = std::min(least, 128U << port.active_mtu);
  }
  return least;
}

Status checkMultiPacket(const QueuePlan& plan, bool matchesTags, uint32_t receiveCapacity) {
  if (!plan.capabilities.hasStrides) return unless(false, "the device lacks them");
  if (!matchesTags) return unless(false, "they need tag matching by the device");
  if (plan.strides.sizeBytes < Strides::kLeastBytes)
    return unless(false, concat("they need an MTU of ", Strides::kLeastBytes));
  const uint32_t needed = 2 * plan.spareSlots();
  return unless(receiveCapacity >= needed, concat("they need ", needed, " receive buffers"));
}

}  // namespace

TagAbilities::TagAbilities(const Device& device, bool onDc) {
  ibv_device_attr_ex attributes{};
  if (ibv_query_device_ex(device.context.get(), nullptr, &attributes) != 0) return;
  const ibv_tm_caps& found = attributes.tm_caps;
  if (found.max_sge == 0) return;
  if (onDc) {
    const auto capabilities = Capabilities::query(device);
    if (!capabilities || !capabilities->matchesOnDc) return;
  }
  entries = std::min(DeviceTagList::kMostEntries, found.max_num_tags);
  while (entries > 0 && DeviceTagList::commandsFor(entries) > found.max_ops) --entries;
  // The kernel sets that flag only for a device that also does rendezvous.
  fetches = (onDc || (found.flags & IBV_TM_CAP_RC) != 0) &&
            found.max_rndv_hdr_size >= TagFormat::requestBytes(onDc);
}

QueuePlan QueuePlan::make(const Device& device, const Options& options, bool matchesTags,
                          uint32_t receiveCapacity, const Status& devxWorks) {
  QueuePlan plan;
  const auto capabilities = Capabilities::query(device);
  if (capabilities) plan.capabilities = *capabilities;
  plan.tuning = {options.mlx5PacketsPerAck != kVerbsPacketsPerAck || options.mlx5RetryBackoff != 1,
                 capabilities.status()};
  plan.devx = {options.mlx5Devx, capabilities.status()};
  if (plan.tuning.used() || plan.devx.used())
    plan.tuning.possible = plan.devx.possible = tryDevxCommand(device);
  if (plan.devx.possible) plan.devx.possible = unless(plan.capabilities.hasRmp, "the firmware has no RMP");
  if (plan.devx.possible) plan.devx.possible = devxWorks;
  const Status withDevx = unless(plan.devx.used(), plan.devx.possible ? "mlx5Devx is off" : "no DEVX queues");

  const std::vector<Mlx5ReceiveQueue>& kinds = options.mlx5ReceiveQueue.kinds;
  plan.trueCyclic = {!kinds.empty() && kinds[0] == Mlx5ReceiveQueue::TrueCyclic, withDevx};
  const auto kind = std::ranges::find_if(
      kinds, [&](Mlx5ReceiveQueue each) { return each != Mlx5ReceiveQueue::TrueCyclic || withDevx; });
  if (kind != kinds.end()) plan.receiveQueue = *kind;

  plan.multiPacket = {options.mlx5MultiPacket, withDevx};
  if (plan.multiPacket.used()) plan.strides.sizeBytes = mtuBytesOf(device, options);
  if (withDevx) plan.multiPacket.possible = checkMultiPacket(plan, matchesTags, receiveCapacity);
  return plan;
}

QueuePlan QueuePlan::foresee(const Device& device, const Options& options, bool matchesTags) {
  return make(device, options, matchesTags, options.rdmaReceiveBuffers,
              options.mlx5Devx ? tryDevxQueue(device) : Status());
}

uint32_t QueuePlan::spareSlots() const {
  // One more entry is partly used, and buffers that do not fill another are not posted.
  return multiPacket.used() ? (kLeastPostedEntries + 2) * strides.slotsPerEntry() : kLeastPostedEntries;
}

std::string QueuePlan::describe() const {
  std::string text;
  for (const auto& [member, name] : kFeatures) {
    const Feature& feature = this->*member;
    text += concat("; ", name, ": ",
                   !feature.possible ? concat("no (", feature.possible.error().message(), ")")
                   : feature.wanted  ? "on"
                                     : "off");
  }
  return text;
}

std::string QueuePlan::shortfall() const {
  std::string text;
  for (const auto& [member, name] : kFeatures) {
    const Feature& feature = this->*member;
    if (feature.wanted && !feature.possible)
      text += concat(text.empty() ? "" : "; ", "without ", name, ": ", feature.possible.error().message());
  }
  return text;
}

}  // namespace errand::detail::mlx5
