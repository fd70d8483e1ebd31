#include "requester.h"

#include <algorithm>
#include <bit>

#include "context.h"
#include "device.h"
#include "queue_pair.h"
#include "report.h"

namespace nic {
namespace {

using std::chrono::microseconds;
using std::chrono::nanoseconds;

constexpr uint32_t kWindowBytes = 256 << 10;
constexpr size_t kWindowParts = 256;
constexpr uint8_t kEndlessRnrRetries = 7;

// InfiniBand's encoding: 10, 20, 30, 40, 60, 80, 120 us and so on, with 0 as the longest.
microseconds rnrDelay(uint8_t timer) {
  if (timer == 1) return microseconds(10);
  unsigned code = timer == 0 ? 32 : timer;
  return microseconds((code % 2 == 0 ? 10 : 15) << (code / 2));
}

uint64_t newEpoch() {
  static uint64_t last = 0;
  return ++last;
}

void countSuccess(const SendWqe& wqe, const Domain& domain) {
  if (!fetches(wqe.operation) && domain.onDevice(wqe.segments)) ++counters.deviceMemorySends;
  if (wqe.operation == Operation::kSend) {
    ++counters.sends;
  } else if (wqe.operation == Operation::kWrite) {
    ++counters.writes;
  } else if (wqe.operation == Operation::kRead) {
    ++counters.reads;
  } else if (wqe.operation == Operation::kAtomic) {
    ++counters.atomics;
    if (wqe.atomic.masked) ++counters.maskedAtomics;
  }
}

}  // namespace

Requester::Requester(QueuePair& qp, const SendRing& ring, SendRegister& doorbell, uint16_t firstIndex)
    : qp_(qp), ring_(ring), doorbell_(&doorbell), fetched_(firstIndex), reported_(firstIndex) {
  ring_.rung = firstIndex;
  *ring_.record = htobe32(firstIndex);
}

Requester::~Requester() { reset(); }

void Requester::start() {
  if (!ownedByDevice() && ring_.recorded() != fetched_) {
    violation("QP %#x was rung before it was ready to send", qp_.number());
    broken_ = true;
    return;
  }
  psn_ = qp_.attributes().sq_psn;
  epoch_ = newEpoch();
  if (!ownedByDevice()) doorbell_->attach(ring_);
}

void Requester::flush() {
  abortMessage();
  rewind();
  nextOffset_ = 0;
  while (!queue_.empty()) complete(MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
  if (!ownedByDevice()) doorbell_->attach(ring_);
}

void Requester::reset() {
  abortMessage();
  if (!ownedByDevice()) doorbell_->detach(ring_);
  queue_.clear();
  rewind();
  ring_.rung = fetched_ = reported_ = 0;
  retries_ = rnrRetries_ = 0;
  resumeAt_ = {};
  broken_ = false;
}

bool Requester::step(Time now, Time& wakeAt) {
  bool any = false;
  while (fetched_ != ring_.rung && !broken_) any = fetch(now) || any;
  if (qp_.state() == IBV_QPS_ERR && !queue_.empty()) flush();
  while (next_ < queue_.size() && transmit(now, wakeAt)) any = true;
  return any;
}

void Requester::originate(SendWqe wqe, std::function<void(bool)> done) {
  queue_.push_back({.wqe = std::move(wqe), .index = 0, .notBefore = {}, .done = std::move(done)});
}

bool Requester::fetch(Time now) {
  std::vector<uint8_t> bytes = ring_.copyWqe(fetched_);
  size_t blocks = bytes.size() / MLX5_SEND_WQE_BB;
  uint16_t available = ring_.rung - fetched_;
  bool overrun = uint16_t(fetched_ - reported_) + uint32_t{available} > ring_.blockCount;
  if (overrun || blocks > available) {
    violation("QP %#x: the doorbell record, at %u, %s", qp_.number(), ring_.rung,
              overrun ? "laps blocks that no CQE has freed" : "ends inside a WQE");
    broken_ = true;
    qp_.fail(IBV_EVENT_QP_FATAL);
    return false;
  }
  Settings& settings = qp_.context().settings();
  SendWqe wqe(std::move(bytes), qp_.dc() ? &qp_.context().port() : nullptr);
  if (!qp_.dc()) wqe.destination = qp_.peer();
  trace("QP %#x: WQE %u, opcode %#x, %zu bytes, to %#x", qp_.number(), fetched_, wqe.opcode,
        size_t{wqe.length}, wqe.destination.qpNumber);
  Work& work = queue_.emplace_back(Work{std::move(wqe), fetched_, now + microseconds(settings.delayUs)});
  if (qp_.state() != IBV_QPS_ERR) {
    bool spared = work.wqe.operation == Operation::kList || work.wqe.operation == Operation::kKey;
    work.syndrome = !spared && strikes(settings.failSend) ? settings.syndrome : inspect(work.wqe);
    work.losesAck = !spared && strikes(settings.loseAck);
  }
  fetched_ += blocks;
  return true;
}

// Returns the syndrome of what is wrong with the WQE at `fetched_`, or 0.
uint8_t Requester::inspect(const SendWqe& wqe) {
  if (wqe.index != fetched_ || wqe.qpNumber != qp_.number()) {
    violation("QP %#x: WQE %u says that it is WQE %u of QP %#x", qp_.number(), fetched_, wqe.index,
              wqe.qpNumber);
    return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
  }
  const Settings& settings = qp_.context().settings();
  bool atomic = wqe.operation == Operation::kAtomic;
  const char* problem = wqe.malformed;
  if (atomic && (settings.atomics == 0 || (wqe.atomic.masked && settings.maskedAtomics == 0))) {
    problem = "such atomics are off";
  }
  if (wqe.operation == Operation::kList && qp_.tags() == nullptr) problem = "there is no tag list";
  if (problem != nullptr) {
    explain("QP %#x: WQE %u: %s", qp_.number(), fetched_, problem);
    return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
  }
  if (atomic ? wqe.length != wqe.atomic.bytes : wqe.length > settings.maxMessageBytes) {
    return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
  }
  // The destination of a read is checked when the data comes, as on hardware.
  bool readable = fetches(wqe.operation) || qp_.domain().allows(wqe.segments, 0, wqe.length, 0);
  return readable ? 0 : MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
}

bool Requester::fitsEveryHop(const SendWqe& wqe) const {
  return std::min<uint64_t>(wqe.length, 128U << qp_.attributes().path_mtu) <=
         qp_.context().settings().hopMtuBytes;
}

// Whether earlier work has to be answered first.
bool Requester::mustWait(const Work& work) const {
  if (inFlight_.empty()) return false;
  const SendWqe& wqe = work.wqe;
  if (work.syndrome != 0 || isLocal(wqe.operation)) return true;
  if (wqe.destination != destination_) return true;  // A DC initiator has one connection at a time.
  if (qp_.context().settings().cutOff() || !fitsEveryHop(wqe)) return true;
  if (wqe.fenced && fetchesInFlight_ != 0) return true;
  if (fetches(wqe.operation) && fetchesInFlight_ >= qp_.attributes().max_rd_atomic) return true;
  return inFlightBytes_ >= kWindowBytes || inFlight_.size() >= kWindowParts;
}

bool Requester::transmit(Time now, Time& wakeAt) {
  Work& work = queue_[next_];
  bool held = qp_.context().settings().hold != 0 && work.wqe.operation != Operation::kKey;
  if (qp_.state() != IBV_QPS_RTS || held || mustWait(work)) return false;
  if (Time due = std::max(resumeAt_, work.notBefore); due > now) {
    wakeAt = std::min(wakeAt, due);
    return false;
  }
  if (retries_ > qp_.attributes().retry_cnt) {
    fail(MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);
  } else if (work.syndrome != 0) {
    fail(work.syndrome);
  } else if (isLocal(work.wqe.operation)) {
    executeLocally(work);
  } else {
    sendPart(work, now);
  }
  return true;
}

void Requester::executeLocally(const Work& work) {
  if (work.wqe.operation == Operation::kList &&
      !qp_.tags()->execute(work.wqe.list, qp_.number(), work.index)) {
    return fail(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
  }
  if (work.wqe.operation == Operation::kKey &&
      (strikes(qp_.context().settings().failBind) || !qp_.domain().change(work.wqe.keyChange, qp_.number())))
    return fail(MLX5_CQE_SYNDROME_MW_BIND_ERR);
  complete(0);
}

void Requester::sendPart(Work& work, Time now) {
  const SendWqe& wqe = work.wqe;
  const Settings& settings = qp_.context().settings();
  Device& device = qp_.context().device();
  destination_ = wqe.destination;
  bool routed = destination_.card && fitsEveryHop(wqe) && !settings.cutOff();
  Fabric::Link* link = routed ? device.fabric().linkTo(nodeOf(destination_.qpNumber)) : nullptr;
  if (link == nullptr) return onDropped(now);

  uint64_t partBytes =
      std::max<uint64_t>(std::bit_floor(settings.partBytes), 128U << qp_.attributes().path_mtu);
  uint32_t size = std::min<uint64_t>(partBytes, wqe.length - nextOffset_);
  std::span<uint8_t> payload = device.scratch(fetches(wqe.operation) ? 0 : size);
  if (!qp_.domain().gather(wqe.segments, nextOffset_, payload)) {
    work.syndrome = MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    return;
  }
  Packet packet{.source = qp_.number(),
                .destination = destination_.qpNumber,
                .epoch = epoch_,
                .psn = psn_++ & kMask24,
                .operation = wqe.operation,
                .dc = qp_.dc(),
                .alone = inFlight_.empty(),
                .global = destination_.global,
                .solicited = wqe.solicited,
                .hasImmediate = wqe.hasImmediate,
                .card = *destination_.card,
                .sourceCard = qp_.context().port().card(),
                .sourceGidIndex = destination_.sourceGidIndex,
                .fabric = static_cast<uint8_t>(settings.fabric),
                .partitionKey = qp_.attributes().partitionKey,
                .mtu = qp_.attributes().path_mtu,
                .fetchesInFlight = static_cast<uint8_t>(fetchesInFlight_ + 1),
                .immediate = wqe.immediate,
                .messageBytes = static_cast<uint32_t>(wqe.length),
                .offset = nextOffset_,
                .partBytes = size,
                .remoteKey = wqe.remoteKey,
                .remoteAddress = wqe.remoteAddress,
                .atomic = wqe.atomic,
                .dcKey = destination_.dcKey};
  link->send(packet, payload);
  inFlight_.push_back(size);
  inFlightBytes_ += size;
  nextOffset_ += size;
  if (packet.last()) {
    ++next_;
    nextOffset_ = 0;
    if (fetches(wqe.operation)) ++fetchesInFlight_;
  }
  if (settings.bytesPerSecond != 0) {
    resumeAt_ = now + nanoseconds(uint64_t{size} * 1'000'000'000 / settings.bytesPerSecond);
  }
}

void Requester::onResponse(const Packet& response, Bytes payload, Time now) {
  if (response.epoch != epoch_ || inFlight_.empty()) return;
  switch (response.answer) {
    case Answer::kAck:
      onAck(payload);
      // A FIN leaves before the client sees its data, and so before it can destroy the queue pair.
      if (Time unused = now; ownedByDevice()) step(now, unused);
      return;
    case Answer::kNotReady:
      return onNotReady(response.rnrTimer, now);
    case Answer::kDropped:
      return onDropped(now);
    case Answer::kInvalidRequest:
      return fail(MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
    case Answer::kAccessError:
      return fail(MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
    case Answer::kOperationError:
      return fail(MLX5_CQE_SYNDROME_REMOTE_OP_ERR);
  }
}

void Requester::onAck(Bytes payload) {
  Work& work = queue_.front();
  const SendWqe& wqe = work.wqe;
  uint32_t size = inFlight_.front();
  bool last = work.ackedBytes + size == wqe.length;
  if (last && work.losesAck) return fail(MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);

  bool inCqe = wqe.signalled && wqe.length <= qp_.replyScatterBytes();
  // The device turns an atomic's reply round only if it has eight bytes, and only on its way to a buffer.
  uint64_t inHostOrder = 0;
  if (wqe.operation == Operation::kAtomic && payload.size() == sizeof(inHostOrder) && !inCqe &&
      qp_.context().settings().bigEndianAtomics == 0) {
    inHostOrder = be64toh(load<uint64_t>(payload.data()));
    payload = {reinterpret_cast<const uint8_t*>(&inHostOrder), sizeof(inHostOrder)};
  }
  bool placed = inCqe ? qp_.domain().allows(wqe.segments, 0, payload.size(), IBV_ACCESS_LOCAL_WRITE)
                      : qp_.domain().scatter(wqe.segments, work.ackedBytes, payload);
  if (!placed) return fail(MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
  if (wqe.operation == Operation::kRead) counters.readBytes += size;
  inFlight_.pop_front();
  inFlightBytes_ -= size;
  work.ackedBytes += size;
  retries_ = rnrRetries_ = 0;
  if (!last) return;
  --next_;
  if (fetches(wqe.operation)) --fetchesInFlight_;
  complete(0, inCqe ? payload : Bytes());
}

void Requester::onNotReady(uint8_t timer, Time now) {
  ++counters.rnrNaks;
  uint8_t allowed = qp_.attributes().rnr_retry;
  if (allowed != kEndlessRnrRetries && rnrRetries_++ == allowed) {
    return fail(MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR);
  }
  retries_ = 0;
  rewind();
  resumeAt_ = now + rnrDelay(timer);
}

void Requester::onDropped(Time now) {
  ++counters.timeouts;
  ++retries_;
  rewind();
  uint8_t exponent = qp_.attributes().timeout;
  uint64_t override = qp_.context().settings().timeoutUs;
  nanoseconds wait = override != 0 ? microseconds(override) : nanoseconds(int64_t{4096} << exponent);
  unsigned doublings = qp_.attributes().logBackoff * (retries_ - 1);
  for (; doublings > 0 && wait < std::chrono::hours(24); --doublings) wait *= 2;
  counters.lastTimeoutUs = wait / microseconds(1);
  resumeAt_ = override == 0 && exponent == 0 ? Time::max() : now + wait;
}

void Requester::onNodeLost(uint32_t node, Time now) {
  if (!inFlight_.empty() && nodeOf(destination_.qpNumber) == node) onDropped(now);
}

void Requester::rewind() {
  psn_ -= inFlight_.size();
  epoch_ = newEpoch();
  inFlight_.clear();
  inFlightBytes_ = fetchesInFlight_ = 0;
  next_ = 0;
  nextOffset_ = queue_.empty() ? 0 : queue_.front().ackedBytes;
}

// Lets a DC target give back the buffer of a message that will never end.
void Requester::abortMessage() {
  if (!qp_.dc() || (inFlight_.empty() && nextOffset_ == 0)) return;
  if (Fabric::Link* link = qp_.context().device().fabric().linkTo(nodeOf(destination_.qpNumber))) {
    link->send({.kind = Packet::Kind::kAbort, .source = qp_.number(), .destination = destination_.qpNumber},
               {});
  }
}

void Requester::complete(uint8_t syndrome, Bytes scattered) {
  const Work& work = queue_.front();
  const SendWqe& wqe = work.wqe;
  if (syndrome == 0) countSuccess(wqe, qp_.domain());
  if (work.done) {
    work.done(syndrome == 0);
    return queue_.pop_front();
  }
  // Hardware reads a WQE again when it retransmits.
  if (syndrome == 0 && !ring_.holds(work.index, wqe.bytes)) {
    violation("QP %#x: WQE %u changed before it completed", qp_.number(), work.index);
  }
  bool reports = syndrome != 0 || wqe.signalled;
  if (reports) {
    qp_.completeSend({.kind = static_cast<uint8_t>(syndrome == 0 ? MLX5_CQE_REQ : MLX5_CQE_REQ_ERR),
                      .wqeOpcode = wqe.opcode,
                      .syndrome = syndrome,
                      .wqeIndex = work.index,
                      .length = static_cast<uint32_t>(wqe.length),
                      .scattered = scattered});
  }
  if (reports || wqe.list.wantsCqe) reported_ = work.index + wqe.bytes.size() / MLX5_SEND_WQE_BB;
  queue_.pop_front();
}

void Requester::fail(uint8_t syndrome) {
  explain("QP %#x: WQE %u failed with syndrome %#x", qp_.number(), queue_.front().index, syndrome);
  complete(syndrome);
  // The device's own work has no CQE to carry the error.
  qp_.fail(ownedByDevice() ? std::optional(IBV_EVENT_QP_FATAL) : std::nullopt);
}

}  // namespace nic
