#pragma once

#include <errand/rpc/client/carrier.h>
#include <errand/rpc/client/route.h>
#include <errand/rpc/references/target.h>
#include <errand/rpc/runtime/window.h>

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

namespace errand::detail {

/// A node's channels, by `Target::key`. Each leaves when it is destroyed.
using ChannelTable = std::unordered_map<std::string, Channel*>;

/// The way from this node to one actor. It keeps calls in order and within the actor's window, and queues the
/// rest. A subclass finds it a carrier. References and calls keep it alive.
class Channel : public CallRoute {
 public:
  /// Tells apart nodes, and the connections to one. Both are 0 between connections.
  struct Path {
    uint64_t incarnation = 0;
    uint64_t connection = 0;
  };

  const Target& target() const { return target_; }
  /// One that is bound to a promise has no target, and is of use only on one connection.
  bool isPromised() const { return table_ == nullptr; }
  /// What its carrier calls it, while it has one.
  uint32_t id() const { return id_; }
  uint64_t queuedCalls() const { return queued_.calls(); }
  uint64_t callsInFlight() const { return inFlight_.calls(); }

  virtual Path path() const = 0;
  /// While one is open.
  virtual std::optional<ConnectionInfo> connection() const = 0;
  /// The channel that other nodes are told of in its place: that of a proxy, if they cannot reach its actor.
  virtual Channel& standIn() { return *this; }
  /// Text that `Node::connect` takes, if that is not its printed target.
  virtual std::string printed() const { return ""; }
  /// Its target, as another node must be told.
  virtual Target targetForOthers() const { return target_; }
  virtual bool leadsToOwnedActorHere() const { return false; }
  /// Starts to find a carrier, unless it has one or is doing so.
  virtual Status connect() = 0;
  /// Why its calls queue.
  virtual CallWaitDetail describeWait() const;

  void submit(OutgoingCall& call) override;
  Result<Channel*> channel() final { return this; }

  void dequeue(OutgoingCall& call);
  /// Takes every call out of the queue.
  std::vector<Rc<OutgoingCall>> takeQueue();

  /// While a gate is shut, calls queue. Opening it puts calls ahead of those.
  void shutGate() { ++shutGates_; }
  void openGate(std::span<const Rc<OutgoingCall>> first);

  // From the carrier. Monitors take no place in the window.
  void onStarted(uint64_t sizeBytes, bool isMonitor) {
    (isUnlikely(isMonitor) ? monitors_ : inFlight_).take(sizeBytes);
  }
  void onAnswered(uint64_t sizeBytes, bool isMonitor) {
    (isUnlikely(isMonitor) ? monitors_ : inFlight_).give(sizeBytes);
    // One run serves all the answers of a turn, and comes before their callers hear of them.
    if (isUnlikely(!queue_.empty())) node().loop().post(pumpJob_);
  }
  /// Whether its carrier has nothing of it.
  bool allAnswered() const { return inFlight_.empty() && monitors_.empty(); }

 protected:
  /// `table` is null for a channel to a promise.
  Channel(CallRuntime& node, Target target, ChannelTable* table);
  ~Channel() override;

  bool isOpen() const { return carrier_ != nullptr; }
  void open(Carrier& carrier, uint32_t id, uint64_t windowCalls, uint64_t windowBytes);
  void close() { carrier_ = nullptr; }
  /// Calls wait, and it is not open. It opens if it can.
  virtual void tryOpen() = 0;
  /// The last call has left the queue, perhaps without starting.
  virtual void onQueueEmptied() {}

  /// Starts the calls that can start.
  [[gnu::noinline]] void pump();
  void pumpSoon() { node().loop().post(pumpJob_); }
  /// Connects and pumps, or fails the calls that wait.
  void resume();
  void failQueue(const Error& error);

 private:
  void dispose() final;
  bool mayStart(const OutgoingCall& call) const;
  [[gnu::noinline]] void enqueue(OutgoingCall& call);
  void remove(OutgoingCall& call);

  Carrier* carrier_ = nullptr;
  uint32_t id_ = 0;
  uint32_t shutGates_ = 0;
  Window inFlight_;
  Window monitors_;
  Window queued_ = queueWindow(node().loop().options());
  List<OutgoingCall, Channel> queue_;
  bool pumping_ = false;
  Calling<Job, Channel, &Channel::pump> pumpJob_{*this};
  ChannelTable* const table_;
  const Target target_;
};

}  // namespace errand::detail
