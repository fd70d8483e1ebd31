#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "completion_queue.h"
#include "receive_queue.h"
#include "requester.h"
#include "responder.h"

namespace nic {

class Context;

/// What ibv_modify_qp sets, under the names that it uses.
struct QpAttributes {
  ib_uverbs_qp_dest dest;
  uint32_t rq_psn;
  uint32_t sq_psn;
  uint32_t dest_qp_num;
  uint32_t qp_access_flags;
  uint16_t pkey_index;
  uint16_t partitionKey;  // At that index.
  uint8_t qp_state;
  uint8_t path_mtu;
  uint8_t max_rd_atomic;
  uint8_t max_dest_rd_atomic;
  uint8_t min_rnr_timer;
  uint8_t port_num;
  uint8_t timeout;
  uint8_t retry_cnt;
  uint8_t rnr_retry;
  // Only DEVX sets these two.
  uint8_t logPacketsPerAck = 8;
  uint8_t logBackoff;
};

/// The state and the attributes of a queue pair, which its two halves work by.
class QueuePair {
 public:
  enum class Type { kRc, kDcInitiator, kDcTarget };

  /// What a queue pair keeps alive.
  struct Resources {
    std::shared_ptr<Domain> domain;
    std::shared_ptr<CompletionQueue> sendCq;
    std::shared_ptr<CompletionQueue> receiveCq;
    std::shared_ptr<SharedReceiveQueue> sharedQueue;
    std::vector<std::shared_ptr<Umem>> umems = {};

    const CompletionQueue& completesReceivesOn() const {
      return sharedQueue && sharedQueue->tags() != nullptr ? sharedQueue->tags()->cq() : *receiveCq;
    }
  };

  /// What is fixed when it is made.
  struct Shape {
    Type type;
    bool throughDevx = false;  // Its events go only to those who subscribe.
    bool signalsAll = false;
    bool fetches = false;  // The device reads the data of a matched rendezvous.
    uint32_t userIndex = 0;
    uint64_t handle = 0;
    uint64_t dcKey = 0;
    uint32_t receiveScatterBytes = 0;
    uint32_t replyScatterBytes = 0;
    std::optional<ReceiveQueue::Layout> receives = {};
    std::optional<SendRing> sends = {};
    SendRegister* doorbell = nullptr;
  };

  QueuePair(Context& context, Resources resources, const Shape& shape);
  QueuePair(const QueuePair&) = delete;
  ~QueuePair();

  /// Refuses, and changes nothing, where the kernel would.
  void modify(const ib_uverbs_modify_qp& command);
  ib_uverbs_query_qp_resp query() const;
  void setRetryTuning(uint8_t logPacketsPerAck, uint8_t logBackoff);
  /// The kernel does not see such a change.
  void noteChangeByFirmware() { changedByFirmware_ = true; }
  bool changedByFirmware() const { return changedByFirmware_; }

  /// `type` is the firmware's number for an event.
  void subscribe(uint16_t type, std::shared_ptr<EventQueue> channel, uint64_t cookie);

  /// An initiator of a DC target's own, for one rendezvous. Null if the device is out of queue pairs.
  QueuePair* addInitiator();

  /// Enters the error state, which flushes both halves. False if the queue pair cannot, or already has.
  bool fail(std::optional<ibv_event_type> event = {});
  void raise(ibv_event_type event);

  /// Whether a request was sent to this card, on its fabric, and from a port that may talk to this one.
  bool isReachedBy(const Packet& request) const;

  /// Does what is due, and says whether there was anything. Brings `wakeAt` forward to its next timer.
  bool step(Time now, Time& wakeAt);

  void completeSend(const Completion& completion) {
    resources_.sendCq->add(number_, shape_.userIndex, completion);
  }
  void completeReceive(const Completion& completion);

  Context& context() const { return context_; }
  Domain& domain() const { return *resources_.domain; }
  uint32_t number() const { return number_; }
  bool dc() const { return shape_.type != Type::kRc; }
  bool fetches() const { return shape_.fetches; }
  uint64_t dcKey() const { return shape_.dcKey; }
  ibv_qp_state state() const { return static_cast<ibv_qp_state>(attributes_.qp_state); }
  const QpAttributes& attributes() const { return attributes_; }
  const Destination& peer() const { return peer_; }
  bool uses(const CompletionQueue* cq) const {
    return resources_.sendCq.get() == cq || &resources_.completesReceivesOn() == cq;
  }
  uint32_t eventsReported() const { return eventsReported_; }

  /// The longest message, and the longest read or atomic reply, that goes in a CQE.
  uint32_t receiveScatterBytes() const { return shape_.receiveScatterBytes; }
  uint32_t replyScatterBytes() const { return shape_.replyScatterBytes; }

  /// Null where the queue pair lacks that part.
  SharedReceiveQueue* sharedQueue() const { return resources_.sharedQueue.get(); }
  TagList* tags() const { return resources_.sharedQueue ? resources_.sharedQueue->tags() : nullptr; }
  Requester* requester() { return requester_ ? &*requester_ : nullptr; }
  Responder* responder() { return responder_ ? &*responder_ : nullptr; }

 private:
  struct Subscription {
    ibv_event_type event;
    std::shared_ptr<EventQueue> channel;
    uint64_t cookie;
  };

  void checkValues(const ib_uverbs_modify_qp& command) const;
  void store(const ib_uverbs_modify_qp& command);
  void enter(ibv_qp_state next);

  Context& context_;
  Resources resources_;
  const Shape shape_;
  uint32_t number_;
  uint32_t eventsReported_ = 0;
  bool changedByFirmware_ = false;
  std::vector<Subscription> subscriptions_;
  QpAttributes attributes_{};
  Destination peer_;
  std::optional<OwnReceiveQueue> ownQueue_;
  std::optional<Requester> requester_;
  std::optional<Responder> responder_;
  std::vector<std::unique_ptr<QueuePair>> initiators_;
};

}  // namespace nic
