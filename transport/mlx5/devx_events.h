#pragma once

#include <errand/transport/rdma/device_context.h>

#include <infiniband/mlx5dv.h>

#include <unordered_map>

namespace errand::detail::mlx5 {

/// The events of queues that were made through DEVX, of which verbs knows nothing. Its descriptor is in the
/// node's poller.
class DevxEvents final : Watcher {
 public:
  explicit DevxEvents(DeviceContext& context) : context_(context) {}
  ~DevxEvents();
  Status open();

  /// Tells `owner` when the queue pair fails, and when it has taken its last receive buffer, until `forget`
  /// is given the result.
  Result<uint64_t> subscribe(mlx5dv_devx_obj* pair, SendQueue& owner);
  void forget(uint64_t subscription) { subscriptions_.erase(subscription); }
  /// Fails the device context if the queue fails.
  void subscribeToSharedQueue(mlx5dv_devx_obj* queue, bool matchesTags);

 private:
  struct Subscription {
    SendQueue* owner = nullptr;
    bool hadLastWqe = false;
  };

  int subscribe(mlx5dv_devx_obj* object, uint64_t subscription, uint16_t type);
  void onEvents(uint32_t) override;
  void dispatch(uint64_t subscription, uint8_t type);

  DeviceContext& context_;
  mlx5dv_devx_event_channel* channel_ = nullptr;
  // An event can be read after its queue pair has gone, and a queue pair's number is soon used again. So
  // subscriptions have numbers of their own.
  std::unordered_map<uint64_t, Subscription> subscriptions_;
  uint64_t lastSubscription_ = 0;
};

}  // namespace errand::detail::mlx5
