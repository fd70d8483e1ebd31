// What a responder does with messages to a tag-matching receive queue.

#include "capabilities.h"
#include "context.h"
#include "queue_pair.h"
#include "rendezvous.h"
#include "report.h"

namespace nic {
namespace {

// `start` is the first part of a message, which holds any headers whole.
const char* problemWithHeaders(Bytes start, bool dc) {
  if (start.empty() || start[0] > IBV_TMH_EAGER) return "does not start with a tag-matching opcode";
  if (start[0] == IBV_TMH_EAGER && start.size() < sizeof(ibv_tmh)) return "is shorter than its header";
  if (start[0] == IBV_TMH_RNDV && (start.size() < (dc ? kDcRendezvousHeaderBytes : kRendezvousHeaderBytes) ||
                                   start.size() > kMaxRendezvousBytes)) {
    return "is a rendezvous request that lacks a header, or has more than 64 bytes";
  }
  return nullptr;
}

}  // namespace

Answer Responder::claimTagOrBuffer(Stream& stream, const Packet& request, Bytes start) {
  if (!qp_.sharedQueue()->primed()) return Answer::kNotReady;
  const char* problem = problemWithHeaders(start, qp_.dc());
  bool tagged = problem == nullptr && (start[0] == IBV_TMH_EAGER || start[0] == IBV_TMH_RNDV);
  if (tagged) stream.match = qp_.tags()->match(qp_.number(), start);
  if (stream.match) {
    if (!strikes(qp_.context().settings().failReceive)) return Answer::kAck;
    return refuse(Answer::kOperationError, "fail_receive struck a tagged buffer");
  }
  if (strided() && !hasStridesFor(request)) return Answer::kNotReady;
  if (Answer answer = claimBuffer(stream); answer != Answer::kAck) return answer;
  if (problem != nullptr) violation("QP %#x: a message to a tag-matching queue %s", qp_.number(), problem);
  // Counted before it has all come: a tag appended meanwhile must not take its sender's next message.
  if (tagged) qp_.tags()->countUnexpected();
  stream.unexpected = tagged;
  return Answer::kAck;
}

Answer Responder::receiveMatched(Stream& stream, const Packet& request, Bytes payload) {
  std::span<const Segment> buffer(&stream.match->buffer(), 1);
  bool rendezvous = request.offset == 0 && payload[0] == IBV_TMH_RNDV;
  if (rendezvous && offloadRendezvous(qp_, stream.match, request, payload, completionOf(request))) {
    stream.match.reset();
    return Answer::kAck;
  }

  // A request that is handed back keeps its headers.
  uint32_t skipped = rendezvous ? 0 : sizeof(ibv_tmh);
  uint32_t length = request.messageBytes - skipped;
  if (length > totalLength(buffer)) return refuse(Answer::kInvalidRequest, "the tagged buffer is too short");
  if (request.offset == 0) payload = payload.subspan(skipped);
  bool inCqe = qp_.receiveScatterBytes() == 64 && length <= 64;  // The first 32 bytes are the header's.
  bool placed =
      inCqe ? queue_->domain().allows(buffer, 0, length, IBV_ACCESS_LOCAL_WRITE)
            : queue_->domain().scatter(buffer, request.offset == 0 ? 0 : request.offset - skipped, payload);
  if (!placed) return refuse(Answer::kOperationError, "the tagged buffer's key does not allow the access");

  if (request.messageBytes > (128U << qp_.attributes().path_mtu)) stream.match->announce();
  if (!request.last()) return Answer::kAck;
  Completion completion = completionOf(request);
  completion.length = length;
  if (inCqe) completion.scattered = payload;
  if (rendezvous) ++counters.rendezvousHandedBack;
  std::exchange(stream.match, nullptr)->finish(completion, rendezvous ? kHandedBack : kConsumedMessage);
  return Answer::kAck;
}

}  // namespace nic
