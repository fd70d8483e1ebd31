#include <errand/transport/mlx5/devx_events.h>

#include <cerrno>

namespace errand::detail::mlx5 {
namespace {

// The firmware's numbers.
constexpr uint8_t kRmpFailed = 0x12;
constexpr uint8_t kLastWqe = 0x13;
constexpr uint8_t kXrqFailed = 0x18;
constexpr std::pair<uint8_t, ibv_event_type> kQpErrors[] = {
    {0x05, IBV_EVENT_QP_FATAL}, {0x10, IBV_EVENT_QP_REQ_ERR}, {0x11, IBV_EVENT_QP_ACCESS_ERR}};
constexpr uint64_t kSharedQueue = 0;

}  // namespace

DevxEvents::~DevxEvents() {
  unwatch();
  if (channel_ != nullptr) mlx5dv_devx_destroy_event_channel(channel_);
}

Status DevxEvents::open() {
  {
    const StandardDescriptorGuard guard;
    // Without their data, events take no memory in the kernel, and so none is ever lost.
    channel_ = mlx5dv_devx_create_event_channel(context_.device().context.get(),
                                                MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA);
    if (channel_ == nullptr) return systemError("creating a DEVX event channel", errno);
  }
  if (isStandardDescriptor(channel_->fd)) return systemError("creating a DEVX event channel", EMFILE);
  const Status status = makeNonBlocking(channel_->fd);
  return status ? watch(context_.poller(), channel_->fd, EPOLLIN) : status;
}

int DevxEvents::subscribe(mlx5dv_devx_obj* object, uint64_t subscription, uint16_t type) {
  return mlx5dv_devx_subscribe_devx_event(channel_, object, sizeof type, &type, subscription << 8 | type);
}

Result<uint64_t> DevxEvents::subscribe(mlx5dv_devx_obj* pair, SendQueue& owner) {
  const uint64_t subscription = ++lastSubscription_;
  if (const int error = subscribe(pair, subscription, kLastWqe))
    return systemError("subscribing to a queue pair's last WQE", error);
  // Firmware may keep these from DEVX. An error then shows in the next completion.
  for (const auto& [type, event] : kQpErrors) subscribe(pair, subscription, type);
  subscriptions_[subscription] = {&owner};
  return subscription;
}

void DevxEvents::subscribeToSharedQueue(mlx5dv_devx_obj* queue, bool matchesTags) {
  // Where the firmware has no such event, the links still fail one by one.
  subscribe(queue, kSharedQueue, matchesTags ? kXrqFailed : kRmpFailed);
}

void DevxEvents::onEvents(uint32_t) {
  mlx5dv_devx_async_event_hdr event{};
  bool any = false;
  for (; mlx5dv_devx_get_event(channel_, &event, sizeof event) > 0; any = true)
    dispatch(event.cookie >> 8, static_cast<uint8_t>(event.cookie));
  // Once the card has been removed, the descriptor is ready for ever, though reads still give EAGAIN.
  if ((errno != EAGAIN && errno != EINTR) || (!any && context_.device().broken)) unwatch();
}

void DevxEvents::dispatch(uint64_t subscription, uint8_t type) {
  if (subscription == kSharedQueue)
    return context_.fail(Error(ErrorCode::Disconnected, ibv_event_type_str(IBV_EVENT_SRQ_ERR)));
  const auto found = subscriptions_.find(subscription);
  if (found == subscriptions_.end()) return;
  SendQueue& owner = *found->second.owner;
  for (const auto& [known, event] : kQpErrors) {
    if (known == type) owner.onQueuePairEvent(event);
  }
  // An owner with two queue pairs would take a repeat for the other's.
  if (type != kLastWqe || std::exchange(found->second.hadLastWqe, true)) return;
  ++context_.loop().counters().mlx5LastWqeEvents;
  owner.onQueuePairEvent(IBV_EVENT_QP_LAST_WQE_REACHED);
}

}  // namespace errand::detail::mlx5
