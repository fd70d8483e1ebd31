#include "completion_queue.h"

#include "report.h"

namespace nic {
namespace {

constexpr int kConsumerRecord = 0;
constexpr int kArmRecord = 1;
constexpr uint8_t kTagMatching = 1;
// Where UCX looks for the sender's GID, in the first half of an entry.
constexpr size_t kGidOffset = 64 - 40;
constexpr uint32_t kHeaderInCqe = 1 << 29;

// The first arming command can be all zeros, so the record starts out as something that no command is.
constexpr uint32_t kNeverArmed = 0xffffffff;

}  // namespace

CompletionQueue::CompletionQueue(uint32_t number, uint64_t handle, const Layout& layout, uint32_t firstIndex,
                                 std::shared_ptr<EventQueue> channel, EventQueue& asyncEvents)
    : number_(number),
      handle_(handle),
      layout_(layout),
      channel_(std::move(channel)),
      asyncEvents_(asyncEvents),
      produced_(firstIndex) {
  layout_.records[kConsumerRecord] = htobe32(firstIndex);
  layout_.records[kArmRecord] = kNeverArmed;
}

CompletionQueue::~CompletionQueue() {
  if (channel_) channel_->forget(&reported_.comp_events_reported);
  asyncEvents_.forget(&reported_.async_events_reported);
}

void CompletionQueue::add(uint32_t qpNumber, uint32_t userIndex, const Completion& completion) {
  if (overflowed_) return;
  bool failed = completion.kind == MLX5_CQE_REQ_ERR || completion.kind == MLX5_CQE_RESP_ERR;
  Entry& entry = prepared_.emplace_back();
  entry.wakes = failed || completion.solicited;
  mlx5_cqe64& cqe = entry.cqe;
  cqe.srqn_uidx = htobe32(userIndex);
  cqe.sop_drop_qpn = htobe32(uint32_t{completion.wqeOpcode} << 24 | qpNumber);
  cqe.wqe_counter = htobe16(completion.wqeIndex);
  cqe.op_own = completion.kind << 4 | (completion.solicited ? 2 : 0);
  ++counters.completions;
  if (failed) {
    reinterpret_cast<uint8_t*>(&cqe)[offsetof(mlx5_err_cqe, syndrome)] = completion.syndrome;
    ++counters.errorCompletions;
    return;
  }
  cqe.slid = htobe16(completion.sourceLid);
  cqe.flags_rqpn = htobe32((completion.global ? 1 << 28 : 0) | completion.sourceQp);
  cqe.imm_inval_pkey = completion.immediate;
  cqe.byte_cnt = htobe32(completion.length | completion.strideFlags);
  uint16_t stride = htobe16(completion.stride);
  std::memcpy(&cqe.rsvd20[2], &stride, sizeof(stride));
  if (!completion.sourceGid.empty() && layout_.entryBytes == 128) {
    std::memcpy(&entry.firstHalf[kGidOffset], completion.sourceGid.data(), completion.sourceGid.size());
    cqe.flags_rqpn = htobe32(kHeaderInCqe | completion.sourceQp);
    entry.hasFirstHalf = true;
  }
  cqe.app = completion.tagEvent != 0 ? kTagMatching : 0;
  cqe.app_op = completion.tagEvent;
  cqe.app_info = htobe16(completion.tagIndex);
  if (!completion.tagHeader.empty())
    std::memcpy(&cqe, completion.tagHeader.data(), completion.tagHeader.size());
  Bytes payload = completion.scattered;
  if (payload.size() > (completion.tagHeader.empty() ? 32 : 0)) {
    std::memcpy(entry.firstHalf, payload.data(), payload.size());
    cqe.op_own |= MLX5_INLINE_SCATTER_64;
    entry.hasFirstHalf = true;
    ++counters.scattered64;
  } else if (!payload.empty()) {
    std::memset(&cqe, 0, 32);  // The source address is lost even to a shorter payload.
    std::memcpy(&cqe, payload.data(), payload.size());
    cqe.op_own |= MLX5_INLINE_SCATTER_32;
    ++counters.scattered32;
  }
}

bool CompletionQueue::publish() {
  if (prepared_.empty()) return true;
  for (const Entry& entry : prepared_) {
    uint32_t unread = (produced_ - readRecord(&layout_.records[kConsumerRecord])) & kMask24;
    if (unread >= layout_.entries && !layout_.ignoreOverrun) {
      explain("CQ %#x overflowed its %u entries", number_, layout_.entries);
      overflowed_ = true;
      asyncEvents_.push(handle_, IBV_EVENT_CQ_ERR, &reported_.async_events_reported);
      break;
    }
    uint8_t* slot = layout_.ring + (produced_ & (layout_.entries - 1)) * layout_.entryBytes;
    if (entry.hasFirstHalf) std::memcpy(slot, entry.firstHalf, 64);
    uint8_t* cqe = slot + layout_.entryBytes - sizeof(mlx5_cqe64);
    constexpr size_t kOwnerByte = offsetof(mlx5_cqe64, op_own);
    std::memcpy(cqe, &entry.cqe, kOwnerByte);
    uint8_t lap = (produced_ & layout_.entries) != 0 ? MLX5_CQE_OWNER_MASK : 0;
    __atomic_store_n(&cqe[kOwnerByte], entry.cqe.op_own | lap, __ATOMIC_RELEASE);
    ++produced_;
    if (entry.wakes) solicitedEnd_ = produced_;
  }
  prepared_.clear();
  return !overflowed_;
}

std::optional<uint32_t> CompletionQueue::armRecord() const {
  uint32_t command = readRecord(&layout_.records[kArmRecord]);
  return command == kNeverArmed ? std::nullopt : std::optional(command);
}

void CompletionQueue::arm(uint32_t command) {
  if (command == armCommand_) return;
  armCommand_ = command;
  uint32_t sequence = (command >> 28) & 3;
  // A client that has not read the last event yet repeats that event's number, and is not told twice.
  if (eventsRaised_ != 0 && sequence == ((eventsRaised_ - 1) & 3)) return;
  if (sequence != (eventsRaised_ & 3)) {
    violation("CQ %#x was armed with sequence number %u after %u events", number_, sequence, eventsRaised_);
    return;
  }
  bool solicitedOnly = (command & MLX5_CQ_DB_REQ_NOT_SOL) != 0;
  armed_ = solicitedOnly && armed_ != Armed::kAny ? Armed::kSolicited : Armed::kAny;
}

void CompletionQueue::notify() {
  if (armed_ == Armed::kNo) return;
  uint32_t unseen = (produced_ - *armCommand_) & kMask24;
  if (unseen == 0 || (armed_ == Armed::kSolicited && solicitedEnd_ + unseen <= produced_)) return;
  armed_ = Armed::kNo;
  ++eventsRaised_;
  ++counters.cqEvents;
  if (channel_) channel_->push(handle_, 0, &reported_.comp_events_reported);
}

}  // namespace nic
