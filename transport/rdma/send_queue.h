#pragma once

#include <errand/transport/rdma/packet.h>

#include <vector>

namespace errand::detail {

/// How long the thread may block, to save a connection, for work that uses memory which is wanted back at
/// once.
inline constexpr Duration kAbandonPatience = std::chrono::milliseconds(250);

struct DueTag;
struct StarvedTag;

/// The work that one link has under way, numbered in order, and what that work holds. A send queue outlives
/// its link until the device has let go of it.
class SendQueue : public Listed<SendQueue>, public Listed<DueTag>, public Listed<StarvedTag> {
 public:
  /// Called from the device context's poll. Neither may destroy the send queue.
  class Owner {
   public:
    virtual void onPacket(Bytes packet) = 0;
    /// Work has completed, or there may be room, or the send queue has failed.
    virtual void service() = 0;

   protected:
    ~Owner() = default;
  };

  struct Entry {
    Work work{};
    Slot* slot = nullptr;
    /// Set if the device works on the caller's own memory.
    std::shared_ptr<Region> region = nullptr;
    /// What this is a part of: an operation's Completion, or a Window.
    const void* operation = nullptr;
    /// Where the bytes that arrive in the slot belong.
    std::byte* copyTo = nullptr;
    /// The packet has left its slot for the device's own memory.
    bool onDevice = false;
  };

  static constexpr uint32_t kDepth = 128;
  /// Entries beyond `hasRoom`, for closing.
  static constexpr uint32_t kPartingEntries = 2;
  /// A send queue can always have this many entries, and asks for a completion at least this often.
  static constexpr uint32_t kOwnEntries = 16;

  /// `context.receives().join()` has succeeded.
  explicit SendQueue(DeviceContext& context);
  ~SendQueue();
  Status open(const Route& route);
  /// What it fails with when that patience runs out.
  static Error takenBackError();

  DeviceContext& context() const { return context_; }
  Owner* owner() const { return owner_; }
  void setOwner(Owner& owner) { owner_ = &owner; }
  QueuePair& queuePair() const { return *queuePair_; }
  uint8_t port() const { return port_; }
  ReceiveWindow& window() { return window_; }
  /// Its work can move to others, so it does not wait for a port that goes down.
  void markAsRail() { isRail_ = true; }
  bool isRail() const { return isRail_; }

  /// Whether `push` may be called. If not, the send queue is serviced when it may; likewise after a null
  /// slot.
  bool hasRoom() { return status_ && (pushed_ - retired_ < sureEntries_ || findRoom()); }
  Slot* takeSlot();
  void giveBack(Slot* slot);
  /// Whether it keeps a slot while it waits for the peer's credit.
  void setStalled(bool stalled);

  /// Queues work until the next `post`.
  void push(Entry entry);
  void post();
  /// How much work has been queued, and how much has ended.
  uint64_t pushed() const { return pushed_; }
  uint64_t retired() const { return retired_; }
  /// How much had ended when it failed, or has by now.
  uint64_t succeeded() const { return status_ ? retired_ : retiredAtFailure_; }
  uint64_t unposted() const { return pushed_ - posted_; }
  /// In the caller's memory, in work that has not ended.
  size_t borrowedBytes() const { return borrowedBytes_; }

  /// Stops using the memory of one operation, or with null of all. What the device has in hand cannot be
  /// recalled, so this blocks for up to `patience`, and then fails the send queue.
  void disown(const void* operation, Duration patience);
  /// Stops the queue pair for good, and waits until the device has let go of the callers' memory.
  void halt();

  /// Whether the outcome of the last work before `end` was lost. It forgets all such before `end`.
  bool takeLostOutcome(uint64_t end);

  const Status& status() const { return status_; }
  /// The device has said that it will take no more receive buffers for this send queue.
  bool quiesced() const { return unquiesced_ <= 0; }

  // For the data path and the device context. None of these calls the owner.
  const Work& work(uint64_t number) const { return ring_[number & mask_].work; }
  /// That work has ended, with all before it. If it failed, `fail` comes first.
  void onCompleted(uint64_t number);
  /// That work may or may not have taken effect, though the send queue is whole. It is still to be completed.
  void onOutcomeLost(uint64_t number);
  void onQuiesced();
  /// Its queue pair has failed, or has taken its last receive buffer.
  void onQueuePairEvent(ibv_event_type event);
  /// Its link has a further queue pair that receives.
  void awaitAnotherQuiescing() { ++unquiesced_; }
  /// The first error counts.
  void fail(const Error& error);
  /// Has the owner serviced.
  void wake();

 private:
  Entry& at(uint64_t number) { return ring_[number & mask_]; }
  bool findRoom();
  void resize(uint32_t entries);
  void moveToDevice(Entry& entry);
  void copyOut(const Entry& entry);
  void retireOne();
  uint64_t endOfBorrowing(const void* operation, uint64_t end);
  bool waitUntilRetired(uint64_t end, Duration patience);

  DeviceContext& context_;
  Owner* owner_ = nullptr;
  ReceiveWindow window_;
  std::unique_ptr<QueuePair> queuePair_;
  Status status_;
  std::vector<uint64_t> lostOutcomes_;
  uint64_t pushed_ = 0;
  uint64_t posted_ = 0;
  uint64_t retired_ = 0;
  uint64_t retiredAtFailure_ = 0;
  size_t borrowedBytes_ = 0;
  uint32_t slotsHeld_ = 0;
  uint32_t unsignalled_ = 0;
  bool signalDue_ = false;
  bool halted_ = false;
  bool stalled_ = false;
  bool isRail_ = false;
  int8_t unquiesced_ = 1;
  uint8_t port_ = 0;
  uint32_t mask_ = 0;
  uint32_t sureEntries_ = 0;  // It has room up to here, whatever others have.
  std::vector<Entry> ring_;
};

}  // namespace errand::detail
