// What a responder does with messages to a multi-packet receive queue: each packet takes a stride and a CQE.

#include "context.h"
#include "device.h"
#include "queue_pair.h"
#include "report.h"

namespace nic {

bool Responder::strided() const { return qp_.sharedQueue() != nullptr && qp_.sharedQueue()->strided(); }

bool Responder::hasStridesFor(const Packet& request) const {
  uint32_t packets = std::max(1U, (request.partBytes + request.mtuBytes() - 1) / request.mtuBytes());
  uint32_t fillers = qp_.context().settings().fillerEvery != 0 ? packets : 0;
  return qp_.sharedQueue()->freeStrides() >= packets + fillers;
}

void Responder::fillIfDue() {
  uint64_t every = qp_.context().settings().fillerEvery;
  if (every == 0 || ++packets_ % every != 0) return;
  std::optional<ReceiveWqe> skipped = queue_->take();
  if (!skipped) return;
  ++counters.fillers;
  qp_.completeReceive({.kind = MLX5_CQE_RESP_SEND,
                       .wqeIndex = skipped->index,
                       .strideFlags = Completion::kFiller,
                       .stride = skipped->stride,
                       .tagEvent = kNoTag});
  queue_->release(*skipped);
}

// The first stride of a message has been claimed already.
Answer Responder::receiveInStrides(Stream& stream, const Packet& request, Bytes payload) {
  if (request.offset != 0 && !stream.fragments)
    return refuse(Answer::kInvalidRequest, "the start of the message is missing");
  if (request.offset != 0 && !hasStridesFor(request)) return Answer::kNotReady;
  uint32_t offset = request.offset;
  do {
    if (Answer answer = offset == 0 ? Answer::kAck : claimBuffer(stream); answer != Answer::kAck)
      return answer;
    Bytes packet = payload.first(std::min<size_t>(payload.size(), request.mtuBytes()));
    const std::vector<Segment>& segments = stream.buffer->segments;
    if (packet.size() > totalLength(segments))
      return refuseBuffer(stream, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, Answer::kInvalidRequest);
    bool inCqe = request.messageBytes <= qp_.receiveScatterBytes();
    bool placed = inCqe ? queue_->domain().allows(segments, 0, packet.size(), IBV_ACCESS_LOCAL_WRITE)
                        : queue_->domain().scatter(segments, 0, packet);
    if (!placed) return refuseBuffer(stream, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, Answer::kOperationError);
    deliverStride(stream, request, offset, packet, inCqe);
    offset += packet.size();
    payload = payload.subspan(packet.size());
  } while (!payload.empty());
  return Answer::kAck;
}

void Responder::deliverStride(Stream& stream, const Packet& request, uint32_t offset, Bytes packet,
                              bool inCqe) {
  if (offset == 0) {
    // Software has seen it now, so it stays counted even if the rest never comes.
    stream.fragments = std::exchange(stream.unexpected, false) ? kUnexpected : kNoTag;
    ++(stream.fragments == kUnexpected ? counters.tagUnexpected : counters.untaggedMessages);
  }
  bool last = offset + packet.size() == request.messageBytes;
  Completion completion = completionOf(request);
  completion.wqeIndex = stream.buffer->index;
  completion.stride = stream.buffer->stride;
  completion.strideFlags = (offset == 0 ? Completion::kFirst : 0) | (last ? Completion::kLast : 0);
  completion.length = packet.size();
  completion.tagEvent = *stream.fragments;
  if (inCqe) completion.scattered = packet;
  if (qp_.dc() && request.global && !inCqe)
    completion.sourceGid = qp_.context().device().ports()[request.sourceCard].gid(request.sourceGidIndex);
  if (last) {
    stream.fragments.reset();
  } else {
    completion.kind = MLX5_CQE_RESP_SEND;
    completion.immediate = 0;
    completion.solicited = false;
  }
  ++counters.strides;
  report(completion);
  releaseBuffer(stream);
}

}  // namespace nic
