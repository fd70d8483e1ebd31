#pragma once

#include <errand/transport/rdma/lingering_queue_pair.h>
#include <errand/transport/rdma/send_queue.h>
#include <errand/transport/system/poller.h>

#include <functional>

namespace errand::detail {

class TagUser;

/// What one transport's links share on one device: memory, buffers, the data path, and its place in the loop.
class DeviceContext final : Polled, Device::Listener, Immovable {
 public:
  /// `tagUser` may be null.
  static Result<std::shared_ptr<DeviceContext>> create(Loop& loop, Poller& poller, PinBudget& budget,
                                                       std::shared_ptr<Device> device,
                                                       const DataPathKind& kind, TagUser* tagUser = nullptr);
  /// Whether the budget allows even one link.
  static Status checkBudget(const PinBudget& budget);

  /// Use `create`.
  DeviceContext(Loop& loop, Poller& poller, PinBudget& budget, std::shared_ptr<Device> device,
                Owned<ibv_pd> domain, const DataPathKind& kind);
  ~DeviceContext();

  Loop& loop() const { return loop_; }
  Device& device() const { return *device_; }
  MemoryDomain& memory() { return memory_; }
  const PinBudget& budget() const { return budget_; }
  /// Who wants tags matched by the device, if anybody.
  TagUser* tagUser() const { return tagUser_; }
  const List<SendQueue>& sendQueues() const { return sendQueues_; }
  ReceivePool& receives() { return receives_; }
  DataPath& path() { return *path_; }
  bool hasSendQueues() const { return sendQueueCount_ > 0; }
  bool sharesQueuePairs() const { return receives_.mode() == ReceivePool::Mode::Oversubscribed; }
  /// Rails leave half of its queues to connections.
  bool hasRoomForRail() const { return sendQueueCount_ < maxSendQueues_ / 2; }
  /// An error if that port is down.
  Status checkPort(uint8_t port) const;

  Result<std::unique_ptr<SendQueue>> createSendQueue(const Route& route);
  /// Takes over from a link that has closed. See LingeringQueuePair.
  void inherit(std::unique_ptr<SendQueue> sendQueue, LingeringQueuePair::ControlSocket controlSocket,
               bool linger);
  void forget(const LingeringQueuePair& lingering);
  /// Blocks until the last frames of closed links have arrived, for a short time at most.
  void finishLingering();
  /// Hands over every packet that has arrived. Only from the loop.
  void drainReceives();
  /// Blocks, polling for send completions, until `done()` or for `patience`. Says whether it was done.
  bool waitUntil(Duration patience, const std::function<bool()>& done);
  /// For work that needs no peer. It is zero for a while after `onUnresponsive`, so that a dead card costs
  /// the loop one wait, and not one for each link.
  Duration localPatience();
  void onUnresponsive();

  // For the data path.
  Poller& poller() const { return poller_; }
  ibv_comp_channel* channel() const { return channel_.get(); }
  /// The most receive buffers, and so receive completions, that there can be.
  uint32_t receiveCapacity() const { return receiveCapacity_; }
  /// The most work, and so send completions, that all send queues together can have.
  uint32_t sendCapacity() const { return kSharedEntries + maxSendQueues_ * kEntriesPerSendQueue; }
  /// A data path may have this many more, for work of its own.
  static constexpr uint32_t kPathEntries = 64;
  /// The interrupt for its completion queues, which goes by the CPU that this thread is on.
  int completionVector() const;
  /// A receive buffer has been used. `sendQueue` is null if it holds nothing for anybody, and `slot` if it is
  /// not known.
  void onReceived(SendQueue* sendQueue, Bytes packet, Slot* slot) {
    if (sendQueue != nullptr && sendQueue->owner() != nullptr) sendQueue->owner()->onPacket(packet);
    if (slot == nullptr) [[unlikely]]
      return;
    if (const Status status = receives_.release(slot); !status) [[unlikely]]
      fail(status.error());
  }
  /// The device or a shared queue is past use. Later links open it afresh.
  void fail(const Error& error);

  // For send queues.
  void add(SendQueue& sendQueue);
  void remove(SendQueue& sendQueue);
  void markDue(SendQueue& sendQueue);
  void onPosted(uint64_t works);
  bool hasSharedEntry() const { return sharedEntries_ < kSharedEntries; }
  void countSharedEntries(int change) { sharedEntries_ += change; }
  void countStalled(int change);
  /// Half of what is shared, so that one peer that has stopped answering holds up no other.
  uint32_t maxSlotsPerSendQueue() const { return sharedSlots_ / 2; }
  Slot* takeSlot(SendQueue& sendQueue);
  void giveBack(Slot* slot);

 private:
  static constexpr uint32_t kSharedEntries = 1024 - kPathEntries;
  static constexpr uint32_t kEntriesPerSendQueue = SendQueue::kOwnEntries + SendQueue::kPartingEntries;

  class CompletionWatch final : public Watcher {
   public:
    explicit CompletionWatch(DeviceContext& context) : context_(context) {}
    using Watcher::unwatch;
    using Watcher::watch;
    void onEvents(uint32_t) override { context_.onCompletionEvents(); }

   private:
    DeviceContext& context_;
  };

  Status start(const DataPathKind& kind);
  bool poll() override;
  bool arm() override;
  void disarm();
  bool serviceSendQueues();
  void onCompletionEvents();
  void onAsyncEvent(const ibv_async_event& event) override;
  void onDeviceLost(const Error& error) override;
  void failOnDownPorts(bool onlyRails);
  void onOutageTooLong() { failOnDownPorts(false); }
  bool tryGrowSlots();

  Loop& loop_;
  Poller& poller_;
  PinBudget& budget_;
  const std::shared_ptr<Device> device_;
  const uint32_t receiveCapacity_;
  const uint32_t sharedSlots_;
  MemoryDomain memory_;
  Owned<ibv_comp_channel> channel_;
  SlotPool sendSlots_;
  ReceivePool receives_;
  const uint32_t maxSendQueues_;
  std::unique_ptr<DataPath> path_;
  TagUser* tagUser_ = nullptr;

  List<SendQueue> sendQueues_;
  List<SendQueue, DueTag> due_;
  List<SendQueue, StarvedTag> starved_;  // Waiting for a slot.
  uint32_t sendQueueCount_ = 0;
  uint32_t sharedEntries_ = 0;
  uint32_t stalled_ = 0;
  TimePoint unresponsiveUntil_;
  bool armed_ = false;
  bool receiving_ = false;
  std::list<LingeringQueuePair> lingering_;
  CompletionWatch completionWatch_{*this};
  Calling<Timer, DeviceContext, &DeviceContext::onOutageTooLong> outage_{*this};
};

}  // namespace errand::detail
