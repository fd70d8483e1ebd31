#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "event_queue.h"
#include "fabric.h"
#include "keys.h"
#include "port.h"

namespace nic {

class Context;
class QueuePair;

/// This process's share of the cards: its contexts, and the routing of packets to their queue pairs.
class Device final : Fabric::Receiver {
 public:
  /// Keeps the event queues, whose descriptors may outlive the device.
  class EventRegistry {
   public:
    virtual std::shared_ptr<EventQueue> openEvents(EventQueue::Kind kind) = 0;
    virtual std::shared_ptr<EventQueue> findEvents(int fd) = 0;

   protected:
    ~EventRegistry() = default;
  };

  Device(const std::string& directory, EventRegistry& events);
  Device(const Device&) = delete;
  ~Device();

  /// Does one round of work, and returns how long the device can then sleep.
  std::chrono::nanoseconds step();

  /// How many steps have found nothing to do and nothing in flight.
  uint64_t quietSteps() const { return quietSteps_; }

  /// By descriptor.
  std::map<int, std::unique_ptr<Context>>& contexts() { return contexts_; }

  const std::vector<Port>& ports() const { return ports_; }
  Keys& keys() { return keys_; }
  Fabric& fabric() { return fabric_; }
  EventRegistry& events() { return events_; }

  /// Numbers a queue pair and routes packets to it.
  uint32_t addQp(QueuePair& qp);
  void removeQp(uint32_t number);

  /// Room for one payload, valid until the next call.
  std::span<uint8_t> scratch(size_t size);

 private:
  void onPacket(const Packet& packet, Bytes payload, Fabric::Link& from) override;
  void onLinkLost(const Fabric::Link& link) override;

  EventRegistry& events_;
  std::vector<Port> ports_;
  Fabric fabric_;
  Keys keys_{fabric_.node()};
  std::unordered_map<uint32_t, QueuePair*> qps_;
  uint32_t lastQpIndex_ = 0;

  std::vector<uint8_t> scratch_;
  Time now_;
  Time lastBusy_;
  uint64_t quietSteps_ = 0;
  std::map<int, std::unique_ptr<Context>> contexts_;
};

}  // namespace nic
