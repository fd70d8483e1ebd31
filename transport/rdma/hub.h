#pragma once

#include <errand/transport/rdma/lane.h>
#include <errand/transport/rdma/remnant.h>
#include <errand/transport/system/poller.h>

#include <functional>

namespace errand::detail {

class TagUser;

/// What one transport's links share on one device: memory, buffers, the data path, and its place in the loop.
class Hub final : Polled, Immovable {
 public:
  /// `tagUser` may be null.
  static Result<std::shared_ptr<Hub>> create(Loop& loop, Poller& poller, PinBudget& budget,
                                             std::shared_ptr<Device> device, const DataPathKind& kind,
                                             TagUser* tagUser = nullptr);
  /// Whether the budget allows even one link.
  static Status checkBudget(const PinBudget& budget);

  /// Use `create`.
  Hub(Loop& loop, PinBudget& budget, std::shared_ptr<Device> device, Owned<ibv_pd> domain);
  ~Hub();

  Loop& loop() const { return loop_; }
  const Device& device() const { return *device_; }
  MemoryDomain& memory() { return memory_; }
  const PinBudget& budget() const { return budget_; }
  /// Who wants tags matched by the device, if anybody.
  TagUser* tagUser() const { return tagUser_; }
  const List<Lane>& lanes() const { return lanes_; }
  ReceivePool& receives() { return receives_; }
  DataPath& path() { return *path_; }
  bool hasLanes() const { return laneCount_ > 0; }

  Result<std::unique_ptr<Lane>> createLane(const Route& route);
  /// Takes over from a link that has closed. See Remnant.
  void inherit(std::unique_ptr<Lane> lane, Remnant::ControlSocket controlSocket, bool linger);
  void forget(const Remnant& remnant);
  /// Blocks until the last frames of closed links have arrived, for a short time at most.
  void finishLingering();
  /// Hands over every packet that has arrived. Only from the loop.
  void drainReceives();
  /// Blocks, polling for send completions, until `done()` or for `patience`. Says whether it was done.
  bool waitUntil(Duration patience, const std::function<bool()>& done);

  // For the data path.
  ibv_comp_channel* channel() const { return channel_.get(); }
  /// The most receive buffers, and so receive completions, that there can be.
  uint32_t receiveCapacity() const { return receiveCapacity_; }
  /// The most work, and so send completions, that all lanes together can have.
  uint32_t sendCapacity() const { return kSharedEntries + maxLanes_ * kEntriesPerLane; }
  /// A receive buffer has been used. `lane` is null if it holds nothing for anybody.
  void onReceived(Lane* lane, Bytes packet, Slot* slot) {
    if (lane != nullptr && lane->owner() != nullptr) lane->owner()->onPacket(packet);
    if (const Status status = receives_.release(slot); !status) [[unlikely]]
      fail(status.error());
  }
  /// The device or a shared queue is past use. Later links open it afresh.
  void fail(const Error& error);

  // For lanes.
  void add(Lane& lane);
  void remove(Lane& lane);
  void markDue(Lane& lane);
  void onPosted(uint64_t works);
  bool hasSharedEntry() const { return sharedEntries_ < kSharedEntries; }
  void countSharedEntries(int change) { sharedEntries_ += change; }
  /// Half of what is shared, so that one peer that has stopped answering holds up no other.
  uint32_t maxSlotsPerLane() const { return sharedSlots_ / 2; }
  Slot* takeSlot(Lane& lane);
  void giveBack(Slot* slot);

 private:
  static constexpr uint32_t kSharedEntries = 1024;
  static constexpr uint32_t kEntriesPerLane = Lane::kOwnEntries + Lane::kPartingEntries;

  template <auto Method>
  class Watch final : public Watcher {
   public:
    explicit Watch(Hub& hub) : hub_(hub) {}
    using Watcher::unwatch;
    using Watcher::watch;
    void onEvents(uint32_t) override { (hub_.*Method)(); }

   private:
    Hub& hub_;
  };

  Status start(Poller& poller, const DataPathKind& kind);
  bool poll() override;
  bool arm() override;
  void disarm();
  bool serviceLanes();
  void onCompletionEvents();
  void onAsyncEvents();
  void onAsyncEvent(const ibv_async_event& event);
  void onPortTrouble(int port);

  Loop& loop_;
  PinBudget& budget_;
  const std::shared_ptr<Device> device_;
  const uint32_t receiveCapacity_;
  const uint32_t sharedSlots_;
  MemoryDomain memory_;
  Owned<ibv_comp_channel> channel_;
  SlotPool sendSlots_;
  ReceivePool receives_;
  const uint32_t maxLanes_;
  std::unique_ptr<DataPath> path_;
  TagUser* tagUser_ = nullptr;

  List<Lane> lanes_;
  List<Lane, DueTag> due_;
  List<Lane, StarvedTag> starved_;  // Waiting for a slot.
  uint32_t laneCount_ = 0;
  uint32_t sharedEntries_ = 0;
  bool armed_ = false;
  bool receiving_ = false;
  std::list<Remnant> remnants_;
  Watch<&Hub::onCompletionEvents> completionWatch_{*this};
  Watch<&Hub::onAsyncEvents> asyncWatch_{*this};
};

}  // namespace errand::detail
