#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "doorbell.h"
#include "packet.h"

namespace nic {

class QueuePair;

/// The sending half of a queue pair. It cuts WQEs into parts, keeps a window of them in flight, and goes
/// back to the oldest when that is refused or dropped.
class Requester {
 public:
  Requester(QueuePair& qp, const SendRing& ring, SendRegister& doorbell, uint16_t firstIndex);

  /// For a queue pair without a send queue, whose only work is what the device originates.
  explicit Requester(QueuePair& qp) : qp_(qp) {}
  Requester(const Requester&) = delete;
  ~Requester();

  /// The queue pair has become ready to send, has entered the error state, or has been reset.
  void start();
  void flush();
  void reset();

  /// Does what is due, and says whether there was anything. Brings `wakeAt` forward to its next timer.
  bool step(Time now, Time& wakeAt);

  void onResponse(const Packet& response, Bytes payload, Time now);
  void onNodeLost(uint32_t node, Time now);

  bool ownedByDevice() const { return doorbell_ == nullptr; }

  /// Queues work of the device's own. `done` stands for its CQE, and is not called after a reset.
  void originate(SendWqe wqe, std::function<void(bool succeeded)> done);

  bool awaitsAnswer() const { return !inFlight_.empty(); }
  bool idle() const { return queue_.empty(); }

 private:
  struct Work {
    SendWqe wqe;
    uint16_t index;
    Time notBefore;
    uint8_t syndrome = 0;  // It fails with this when its turn comes.
    bool losesAck = false;
    uint32_t ackedBytes = 0;
    std::function<void(bool)> done = {};
  };

  bool fetch(Time now);
  uint8_t inspect(const SendWqe& wqe);
  bool fitsEveryHop(const SendWqe& wqe) const;
  bool mustWait(const Work& work) const;
  bool transmit(Time now, Time& wakeAt);
  void executeLocally(const Work& work);
  void sendPart(Work& work, Time now);
  void onAck(Bytes payload);
  void onNotReady(uint8_t timer, Time now);
  void onDropped(Time now);
  void rewind();
  void abortMessage();
  void complete(uint8_t syndrome, Bytes scattered = {});
  void fail(uint8_t syndrome);

  QueuePair& qp_;
  SendRing ring_{};
  SendRegister* doorbell_ = nullptr;
  uint16_t fetched_ = 0;   // The next block to read.
  uint16_t reported_ = 0;  // Blocks before this are free again, since a CQE has covered them.
  bool broken_ = false;    // After a violation, nothing more is fetched.

  std::deque<Work> queue_;
  size_t next_ = 0;  // The next part is of this WQE, at this offset.
  uint32_t nextOffset_ = 0;
  std::deque<uint32_t> inFlight_;  // Sizes of the unanswered parts.
  uint32_t inFlightBytes_ = 0;
  uint32_t fetchesInFlight_ = 0;  // Reads and atomics before `next_`.
  Destination destination_;
  uint32_t psn_ = 0;
  uint64_t epoch_ = 0;

  Time resumeAt_;
  unsigned retries_ = 0;
  unsigned rnrRetries_ = 0;
};

}  // namespace nic
