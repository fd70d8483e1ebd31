#include "responder.h"

#include <algorithm>

#include "context.h"
#include "device.h"
#include "queue_pair.h"
#include "report.h"

namespace nic {
namespace {

uint32_t rightFor(Operation operation) {
  if (operation == Operation::kWrite) return IBV_ACCESS_REMOTE_WRITE;
  return operation == Operation::kRead ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
}

}  // namespace

void Responder::start() {
  if (!qp_.dc()) streams_[qp_.attributes().dest_qp_num].psn = qp_.attributes().rq_psn;
}

void Responder::flush() {
  for (auto& [source, stream] : streams_) failBuffer(stream, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
  if (queue_ == nullptr || qp_.sharedQueue() != nullptr) return;
  for (Stream unused; (unused.buffer = queue_->take());) failBuffer(unused, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
}

void Responder::reset() {
  for (auto& [source, stream] : streams_) {
    if (stream.buffer) releaseBuffer(stream);
  }
  streams_.clear();
  established_ = false;
}

void Responder::onAbort(uint32_t source) {
  auto found = streams_.find(source);
  if (!qp_.dc() || found == streams_.end()) return;
  failBuffer(found->second, MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR);
  streams_.erase(found);
}

void Responder::onNodeLost(uint32_t node) {
  for (auto next = streams_.begin(); next != streams_.end();) {
    uint32_t source = (next++)->first;
    if (nodeOf(source) == node) onAbort(source);
  }
}

// Null if the request is out of sequence, or from a stranger.
Responder::Stream* Responder::streamFor(const Packet& request) {
  if (qp_.dc() && request.alone) {
    Stream& stream = streams_[request.source];
    stream.psn = request.psn;
    stream.epoch = request.epoch;
  }
  auto found = streams_.find(request.source);
  if (found == streams_.end() || found->second.psn != request.psn) return nullptr;
  // An RC responder answers to the address that it was given, wherever the request came from.
  bool connected = qp_.dc() ? found->second.epoch == request.epoch : qp_.peer().card.has_value();
  return connected ? &found->second : nullptr;
}

Answer Responder::onRequest(const Packet& request, Bytes payload, Bytes& reply) {
  bool ready = qp_.state() == IBV_QPS_RTR || qp_.state() == IBV_QPS_RTS;
  if (!ready || request.dc != qp_.dc() || qp_.context().settings().cutOff()) return Answer::kDropped;
  Stream* stream = streamFor(request);
  if (stream == nullptr) return Answer::kDropped;
  if (!std::exchange(established_, true) && !qp_.dc() && qp_.state() == IBV_QPS_RTR) {
    qp_.raise(IBV_EVENT_COMM_EST);
  }
  Answer answer = execute(*stream, request, payload, reply);
  // No error state flushes the tag that a refused message to a DC target has taken.
  if (answer > Answer::kDropped && stream->match) failBuffer(*stream, MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR);
  if (answer == Answer::kAck) stream->psn = (stream->psn + 1) & kMask24;
  return answer;
}

Answer Responder::execute(Stream& stream, const Packet& request, Bytes payload, Bytes& reply) {
  if (qp_.dc() && request.dcKey != qp_.dcKey()) return refuse(Answer::kAccessError, "the DC key is wrong");
  uint8_t mtu = qp_.attributes().path_mtu;
  if (request.mtu != mtu && request.messageBytes > (128U << std::min(request.mtu, mtu))) {
    return refuse(Answer::kInvalidRequest, "the two ends have different path MTUs");
  }
  if (request.offset == 0) failBuffer(stream, MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR);
  return request.operation == Operation::kSend ? receive(stream, request, payload)
                                               : accessMemory(stream, request, payload, reply);
}

Answer Responder::receive(Stream& stream, const Packet& request, Bytes payload) {
  if (request.offset == 0) {
    Answer answer = qp_.tags() != nullptr ? claimTagOrBuffer(stream, request, payload) : claimBuffer(stream);
    if (answer != Answer::kAck) return answer;
  }
  if (stream.match) return receiveMatched(stream, request, payload);
  if (strided()) return receiveInStrides(stream, request, payload);
  if (!stream.buffer) return refuse(Answer::kInvalidRequest, "the start of the message is missing");
  const std::vector<Segment>& segments = stream.buffer->segments;
  if (request.messageBytes > totalLength(segments)) {
    return refuseBuffer(stream, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, Answer::kInvalidRequest);
  }
  bool inCqe = request.messageBytes <= qp_.receiveScatterBytes();
  bool placed = inCqe ? queue_->domain().allows(segments, 0, payload.size(), IBV_ACCESS_LOCAL_WRITE)
                      : queue_->domain().scatter(segments, request.offset, payload);
  if (!placed) return refuseBuffer(stream, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, Answer::kOperationError);
  if (request.last()) deliver(stream, request, inCqe ? payload : Bytes());
  return Answer::kAck;
}

Answer Responder::accessMemory(Stream& stream, const Packet& request, Bytes payload, Bytes& reply) {
  uint32_t right = rightFor(request.operation);
  if ((qp_.attributes().qp_access_flags & right) == 0) {
    return refuse(Answer::kInvalidRequest, "the queue pair's access flags forbid the operation");
  }
  if (fetches(request.operation) && !qp_.dc() &&
      request.fetchesInFlight > qp_.attributes().max_dest_rd_atomic) {
    return refuse(Answer::kInvalidRequest, "more reads and atomics are in flight than max_dest_rd_atomic");
  }
  if (request.operation == Operation::kAtomic) {
    if (request.remoteAddress % request.atomic.bytes != 0) {
      return refuse(Answer::kInvalidRequest, "the atomic is misaligned");
    }
    if (request.atomic.masked && qp_.context().settings().maskedAtomics == 0) {
      return refuse(Answer::kInvalidRequest, "masked atomics are off");
    }
  }
  // The key is checked for every part, so that deregistration stops a transfer. An empty one needs none.
  const Domain& domain = qp_.domain();
  const Segment range[] = {{request.remoteAddress, request.messageBytes, request.remoteKey}};
  if (!domain.allows(range, 0, request.messageBytes, right, qp_.number()))
    return refuse(Answer::kAccessError, "the remote key does not allow the access");

  if (request.operation == Operation::kRead) {
    std::span<uint8_t> bytes = qp_.context().device().scratch(request.partBytes);
    domain.gather(range, request.offset, bytes);
    reply = bytes;
  } else if (request.operation == Operation::kWrite) {
    bool notifies = request.hasImmediate && request.last();
    if (Answer answer = notifies ? claimBuffer(stream) : Answer::kAck; answer != Answer::kAck) return answer;
    domain.scatter(range, request.offset, payload, right);
    if (notifies) deliver(stream, request, {});
  } else {
    uint8_t* memory = domain.contiguous(range[0]);
    if (reinterpret_cast<uintptr_t>(memory) % request.atomic.bytes != 0 || memory == nullptr)
      return refuse(Answer::kInvalidRequest, "the atomic's word is not whole and aligned in memory");
    request.atomic.apply(memory, atomicReply_);
    reply = {atomicReply_, request.atomic.bytes};
  }
  return Answer::kAck;
}

Answer Responder::claimBuffer(Stream& stream) {
  if (queue_ == nullptr) return refuse(Answer::kInvalidRequest, "the queue pair has no receive queue");
  if (strided()) fillIfDue();
  stream.buffer = queue_->take();
  if (!stream.buffer) return Answer::kNotReady;
  if (strikes(qp_.context().settings().failReceive)) {
    return refuseBuffer(stream, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, Answer::kOperationError);
  }
  return Answer::kAck;
}

Completion Responder::completionOf(const Packet& request) const {
  uint8_t kind = request.hasImmediate ? MLX5_CQE_RESP_SEND_IMM : MLX5_CQE_RESP_SEND;
  if (request.operation == Operation::kWrite) kind = MLX5_CQE_RESP_WR_IMM;
  bool roce = qp_.context().port().roce();
  return {.kind = kind,
          .solicited = request.solicited,
          .global = request.global &&
                    (roce || qp_.dc()),  // rdma-core's tests expect no flag from RC on InfiniBand.
          .sourceLid = roce ? uint16_t{0} : qp_.context().device().ports()[request.sourceCard].lid(),
          .sourceQp = request.source,
          .length = request.messageBytes,
          .immediate = request.immediate};
}

void Responder::deliver(Stream& stream, const Packet& request, Bytes scattered) {
  Completion completion = completionOf(request);
  completion.wqeIndex = stream.buffer->index;
  completion.scattered = scattered;
  completion.stride = stream.buffer->stride;
  if (strided()) completion.strideFlags = Completion::kFirst | Completion::kLast;
  if (qp_.tags() != nullptr) {
    bool unexpected = std::exchange(stream.unexpected, false);
    completion.tagEvent = unexpected ? kUnexpected : kNoTag;
    ++(unexpected ? counters.tagUnexpected : counters.untaggedMessages);
  }
  report(completion);
  releaseBuffer(stream);
}

void Responder::report(Completion completion) {
  Settings& settings = qp_.context().settings();
  if (strikes(settings.damageReceive)) {
    if (settings.damage == Settings::kLength) completion.length = 0xffff;
    if (settings.damage == Settings::kEntry) completion.wqeIndex += queue_->layout().entries / 2;
    if (settings.damage == Settings::kStride) completion.stride = 0xffff;
    if (settings.damage == Settings::kFirstFlag) completion.strideFlags ^= Completion::kFirst;
    if (settings.damage == Settings::kLastFlag) completion.strideFlags ^= Completion::kLast;
  }
  qp_.completeReceive(completion);
}

void Responder::failBuffer(Stream& stream, uint8_t syndrome) {
  stream.fragments.reset();
  if (stream.match) std::exchange(stream.match, nullptr)->cancel();
  if (!stream.buffer) return;
  qp_.completeReceive({.kind = MLX5_CQE_RESP_ERR, .syndrome = syndrome, .wqeIndex = stream.buffer->index});
  releaseBuffer(stream);
}

void Responder::releaseBuffer(Stream& stream) {
  if (std::exchange(stream.unexpected, false)) qp_.tags()->uncountUnexpected();
  queue_->release(*stream.buffer);
  stream.buffer.reset();
}

// A bad request ends an RC connection on both sides. A DC target carries on.
Answer Responder::refuse(Answer answer, const char* why) {
  explain("QP %#x refused a request: %s", qp_.number(), why);
  if (!qp_.dc()) qp_.fail(answer == Answer::kAccessError ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
  return answer;
}

Answer Responder::refuseBuffer(Stream& stream, uint8_t syndrome, Answer answer) {
  explain("QP %#x: receive WQE %u failed with syndrome %#x", qp_.number(), stream.buffer->index, syndrome);
  failBuffer(stream, syndrome);
  if (!qp_.dc()) qp_.fail();
  return answer;
}

}  // namespace nic
