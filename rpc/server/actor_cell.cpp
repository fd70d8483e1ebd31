#include <errand/rpc/server/actor_cell.h>

#include <errand/rpc/core/node_core.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

// Then the other actors get their turn.
constexpr int kLettersPerRun = 128;

}  // namespace

Status ActorCell::checkAdmission(uint64_t sizeBytes, Bytes chain) const {
  for (ByteReader tokens(chain); holder_ != nullptr && !tokens.rest().empty();) {
    if (const auto token = tokens.read<uint64_t>(); token != 0 && holder_->waitsFor(token)) {
      return Error(ErrorCode::Deadlock, concat("the actor is serial, and its ", holder_->name(),
                                               " is waiting for the calls that led to this one"));
    }
  }
  return checkMailboxRoom(load_, sizeBytes, node_->loop().options());
}

void ActorCell::admit(Letter& letter) {
  load_.take(letter.sizeBytes);
  mailbox_.pushBack(letter);
  wake();
}

void ActorCell::wake() {
  const bool due = isLikely(phase_ == Phase::Running) && !mailbox_.empty()
                       ? holder_ == nullptr
                       : (phase_ != Phase::Running || (owned_ && holds_ == 0)) && running_.empty() &&
                             phase_ != Phase::Gone;
  if (due) node_->loop().post(*this);
}

void ActorCell::onLetterReady(const Letter& letter) {
  mailbox_.onChanged(letter);
  wake();
}

void ActorCell::onLetterEnded(Letter& letter) {
  letter.unlink();
  mailbox_.onChanged(letter);
  load_.give(letter.sizeBytes);
  if (holder_ == &letter) holder_ = nullptr;
  wake();
}

void ActorCell::countHolds(int change) {
  holds_ += change;
  wake();
}

void ActorCell::startLetter(Letter& letter) {
  running_.pushBack(letter);
  if (isLikely(!reentrant_ && !letter.reentrant) || letter.alwaysSerial) holder_ = &letter;
  letter.passedOn.holdsActor = holder_ == &letter;
  letter.start();
}

[[gnu::hot, gnu::flatten]] void ActorCell::run() {
  if (phase_ != Phase::Running) [[unlikely]]
    return advanceLife();
  for (int letters = 0; letters < kLettersPerRun && phase_ == Phase::Running; ++letters) {
    Letter* letter = holder_ == nullptr ? mailbox_.popReady() : nullptr;
    if (letter == nullptr) [[unlikely]] {
      // Whatever changes this wakes it again.
      unlink();
      if (owned_ && holds_ == 0 && mailbox_.empty() && running_.empty()) stop();
      return;
    }
    startLetter(*letter);
  }
  wake();
}

}  // namespace errand::detail
