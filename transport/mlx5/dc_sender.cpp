#include <errand/transport/mlx5/dc_sender.h>

namespace errand::detail::mlx5 {

DcSender::DcSender(DirectPath& path, Initiators& all, InitiatorPool& pool, SendQueue& sendQueue)
    : counters_(path.context().loop().counters()),
      all_(all),
      pool_(pool),
      sendQueue_(sendQueue),
      policy_(path.options().mlx5DcPolicy),
      quota_(policy_ == Mlx5DcPolicy::DcsQuota ? path.options().mlx5DcQuota : UINT64_MAX),
      initiator_(shares() ? &pool.pickAtRandom() : nullptr) {}

void DcSender::connect(const mlx5_wqe_av& address, DcHeader first) {
  address_ = address;
  addressBytes_ = (be32toh(address.dqp_dct) & MLX5_EXTENDED_UD_AV) != 0 ? sizeof address : kUnitBytes;
  header_ = first;
}

uint64_t DcSender::post(uint64_t begin, uint64_t end) {
  if (inTurn_) return write(begin, end, initiator_->waiting().empty() ? UINT32_MAX : kTurnWqes);
  if (linked() || halted_) return begin;
  if (initiator_ == nullptr && !(pool_.waiting().empty() && borrow())) {
    ++counters_.mlx5InitiatorWaits;
    pool_.waiting().enter(*this);
    return begin;
  }
  const uint64_t next = initiator_->waiting().empty() ? write(begin, end, UINT32_MAX) : begin;
  if (next != end && !mustDrain(next)) initiator_->waiting().enter(*this);
  return next;
}

bool DcSender::borrow() {
  initiator_ = pool_.borrow();
  sinceBorrowing_ = 0;
  return initiator_ != nullptr;
}

// Whether that work must wait until all before it has ended, which then wakes this.
bool DcSender::mustDrain(uint64_t next) const {
  if (outstanding_ == 0) return false;
  // What is before a fence could otherwise be sent again after what is behind it has taken effect.
  return sendQueue_.work(next).fenced || (sinceBorrowing_ >= quota_ && !pool_.waiting().empty());
}

uint64_t DcSender::write(uint64_t begin, uint64_t end, uint32_t most) {
  uint32_t count = 0;
  for (next_ = begin; next_ != end && count < most && initiator_->hasRoom() && !mustDrain(next_); ++next_) {
    const Work& work = sendQueue_.work(next_);
    initiator_->queueFor(*this).add(work, next_, WqeRing::endsRunOfSends(sendQueue_, next_, end),
                                    {address(), bytesOf(header_)});
    if (work.isSend()) ++header_.sequence;
    ++outstanding_;
    ++sinceBorrowing_;
    ++count;
  }
  if (count > 0) initiator_->ring(count);
  return next_;
}

void DcSender::resend() {
  uint32_t count = 0;
  for (; !returned_.empty() && initiator_->hasRoom(); returned_.pop_back(), ++count) {
    initiator_->queueFor(*this).add(returned_.back().wqe, returned_.back().number);
  }
  outstanding_ += count;
  counters_.mlx5Resends += count;
  if (count > 0) initiator_->ring(count);
}

Contender::Turn DcSender::takeTurn() {
  if (!hasWork()) {
    if (outstanding_ == 0) onDrained();
    return Turn::Done;
  }
  const bool firstStage = initiator_ == nullptr;
  if (firstStage ? !borrow() : !initiator_->hasRoom()) return Turn::Blocked;
  resend();
  if (returned_.empty()) {
    inTurn_ = true;
    sendQueue_.post();
    inTurn_ = false;
  }
  if (!hasWork() || (returned_.empty() && mustDrain(next_))) return Turn::Done;
  if (!firstStage) return Turn::Again;
  initiator_->waiting().enter(*this);
  return Turn::Done;
}

void DcSender::onDelivered(uint64_t number) {
  sendQueue_.onCompleted(number);
  if (--outstanding_ == 0) onDrained();
}

void DcSender::onDrained() {
  if (!shares() && initiator_ != nullptr) {
    unlink();
    pool_.giveBack(*std::exchange(initiator_, nullptr));
  }
  if (hasWork()) (shares() ? initiator_->waiting() : pool_.waiting()).enter(*this);
}

void DcSender::onReturned(uint64_t number, const WqeCopy& wqe) {
  --outstanding_;
  // The peer's device would match it a second time.
  if (const Work& work = sendQueue_.work(number);
      !stopped() && work.isSend() && work.kind != Work::Kind::Send)
    sendQueue_.fail(Error(ErrorCode::Disconnected, "a DC initiator failed with a tag message under way"));
  if (stopped()) {
    sendQueue_.onCompleted(number);
    if (outstanding_ == 0) onDrained();
    return;
  }
  Returned& again = returned_.emplace_back(Returned{number, wqe});
  if (sendQueue_.work(number).kind == Work::Kind::Atomic) {
    // It must not run twice. A write of nothing takes its place, so that it still ends in its turn.
    sendQueue_.onOutcomeLost(number);
    WqeWriter writer(again.wqe.bytes);
    const uint32_t opcode = writer.body({.kind = Work::Kind::Write}, {address()});
    WqeWriter::place(again.wqe.bytes, 0, 0, opcode, writer.units());
  }
  initiator_->waiting().enterAtHead(*this);
}

void DcSender::halt() {
  if (std::exchange(halted_, true)) return;
  unlink();
  while (outstanding_ > 0 && all_.poll()) {
  }
  // One peer's WQEs cannot be picked out of a queue.
  if (outstanding_ > 0) all_.recall(*initiator_);
  if (next_ > 0) sendQueue_.onCompleted(next_ - 1);
}

}  // namespace errand::detail::mlx5
