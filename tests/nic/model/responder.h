#pragma once

#include <map>
#include <optional>

#include "packet.h"
#include "receive_queue.h"

namespace nic {

class QueuePair;

/// The receiving half of an RC queue pair, or a DC target.
class Responder {
 public:
  /// `queue` is null if the queue pair cannot receive messages.
  Responder(QueuePair& qp, ReceiveQueue* queue) : qp_(qp), queue_(queue) {}
  Responder(const Responder&) = delete;
  ~Responder() { reset(); }

  /// The queue pair has become ready to receive, has entered the error state, or has been reset.
  void start();
  void flush();
  void reset();

  /// Executes one part of a message. `reply` is set for reads and atomics, and is valid until the next call.
  Answer onRequest(const Packet& request, Bytes payload, Bytes& reply);

  /// A DC initiator, or all those of a node, will not finish what they began.
  void onAbort(uint32_t source);
  void onNodeLost(uint32_t node);

 private:
  /// What has come from one requester.
  struct Stream {
    uint32_t psn = 0;
    uint64_t epoch = 0;
    std::optional<ReceiveWqe> buffer = {};   // Claimed for the message under way.
    std::shared_ptr<TagMatch> match = {};    // Or this is.
    bool unexpected = false;                 // The buffer is for a tag that nothing matched.
    std::optional<TagEvent> fragments = {};  // A message is under way in strides, whose CQEs say this.
  };

  Stream* streamFor(const Packet& request);
  Answer execute(Stream& stream, const Packet& request, Bytes payload, Bytes& reply);
  Answer receive(Stream& stream, const Packet& request, Bytes payload);
  Answer accessMemory(Stream& stream, const Packet& request, Bytes payload, Bytes& reply);
  Answer claimBuffer(Stream& stream);
  Answer claimTagOrBuffer(Stream& stream, const Packet& request, Bytes start);
  Answer receiveMatched(Stream& stream, const Packet& request, Bytes payload);
  bool strided() const;
  bool hasStridesFor(const Packet& request) const;
  void fillIfDue();
  Answer receiveInStrides(Stream& stream, const Packet& request, Bytes payload);
  void deliverStride(Stream& stream, const Packet& request, uint32_t offset, Bytes packet, bool inCqe);
  void report(Completion completion);
  Completion completionOf(const Packet& request) const;
  void releaseBuffer(Stream& stream);
  void deliver(Stream& stream, const Packet& request, Bytes scattered);
  void failBuffer(Stream& stream, uint8_t syndrome);
  Answer refuse(Answer answer, const char* why);
  Answer refuseBuffer(Stream& stream, uint8_t syndrome, Answer answer);

  QueuePair& qp_;
  ReceiveQueue* queue_;
  std::map<uint32_t, Stream> streams_;  // By the requester's number.
  bool established_ = false;
  uint64_t packets_ = 0;  // Those that took a stride.
  uint8_t atomicReply_[sizeof(uint64_t)] = {};
};

}  // namespace nic
