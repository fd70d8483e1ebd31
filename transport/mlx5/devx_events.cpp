#include <errand/transport/mlx5/devx_events.h>

#include <cerrno>

namespace errand::detail::mlx5 {
namespace {

// The firmware's numbers.
constexpr uint8_t kRmpFailed = 0x12;
constexpr uint8_t kXrqFailed = 0x18;
constexpr std::pair<uint8_t, ibv_event_type> kQpEvents[] = {{0x05, IBV_EVENT_QP_FATAL},
                                                            {0x10, IBV_EVENT_QP_REQ_ERR},
                                                            {0x11, IBV_EVENT_QP_ACCESS_ERR},
                                                            {0x13, IBV_EVENT_QP_LAST_WQE_REACHED}};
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
  for (const auto& [type, event] : kQpEvents) {
    if (const int error = subscribe(pair, subscription, type))
      return systemError("subscribing to a queue pair's events", error);
  }
  owners_[subscription] = &owner;
  return subscription;
}

void DevxEvents::subscribeToSharedQueue(mlx5dv_devx_obj* queue, bool matchesTags) {
  // Where the firmware has no such event, the links still fail one by one.
  subscribe(queue, kSharedQueue, matchesTags ? kXrqFailed : kRmpFailed);
}

void DevxEvents::onEvents(uint32_t) {
  mlx5dv_devx_async_event_hdr event{};
  while (mlx5dv_devx_get_event(channel_, &event, sizeof event) > 0)
    dispatch(event.cookie >> 8, static_cast<uint8_t>(event.cookie));
  // Once the card has been removed, the descriptor is ready for ever.
  if (errno != EAGAIN && errno != EINTR) unwatch();
}

void DevxEvents::dispatch(uint64_t subscription, uint8_t type) {
  if (subscription == kSharedQueue)
    return context_.fail(Error(ErrorCode::Disconnected, ibv_event_type_str(IBV_EVENT_SRQ_ERR)));
  const auto owner = owners_.find(subscription);
  for (const auto& [known, event] : kQpEvents) {
    if (known != type || owner == owners_.end()) continue;
    context_.loop().counters().mlx5LastWqeEvents += event == IBV_EVENT_QP_LAST_WQE_REACHED ? 1 : 0;
    owner->second->onQueuePairEvent(event);
  }
}

}  // namespace errand::detail::mlx5
