// A host name's address may accept the connection and then fail the handshake, or never answer, as a frozen
// process does. The next address then gets a handshake of its own, the rival, which does the same in its
// turn.
#include <errand/protocols/connection/handshake.h>

#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

// Longer than kDialStagger, since a handshake takes several round trips and may wait in a crowd.
constexpr Duration kHandshakeStagger = std::chrono::seconds(1);

}  // namespace

void Handshake::keepOtherAddresses() {
  if (!std::exchange(hasConnected_, true) && otherAddresses_.empty())
    otherAddresses_ = dial_->otherAddresses();
  if (!otherAddresses_.empty()) loop_.startTimer(rivalTimer_, kHandshakeStagger);
}

void Handshake::startRival() {
  rivalTimer_.stop();
  rival_ = std::make_unique<Handshake>(engine_, trace_, [this](Result<Agreement> outcome) {
    if (!outcome && failure_) {
      rivalFailure_ = outcome.error();
      if (refusal() != nullptr) loop_.startTimer(refusalTimer_, kDialStagger);
      return;
    }
    abandon();
    callback_(outcome ? std::move(outcome) : withRivalFailure(failure_.error(), outcome.error()));
  });
  Handshake& rival = *rival_;
  rival.agreement_.dialled = agreement_.dialled;
  rival.wantedIncarnation_ = wantedIncarnation_;
  rival.target_ = otherAddresses_.front();
  rival.otherAddresses_.assign(otherAddresses_.begin() + 1, otherAddresses_.end());
  otherAddresses_.clear();
  rival.connect();
  if (!rival.otherAddresses_.empty()) loop_.startTimer(rival.rivalTimer_, kDialStagger);
}

bool Handshake::leaveToRival(const Error& error) {
  if (!timer_.running() || (otherAddresses_.empty() && !(rival_ && rivalFailure_))) return false;
  failure_ = error;
  closeLinks();
  if (!rival_) startRival();
  if (refusal() != nullptr) loop_.startTimer(refusalTimer_, kDialStagger);
  return true;
}

const Error* Handshake::refusal() const {
  for (const Status* status : {&failure_, &rivalFailure_}) {
    if (!*status && status->error().code() != ErrorCode::Disconnected) return &status->error();
  }
  return rival_ ? rival_->refusal() : nullptr;
}

bool Handshake::worthWaiting() const {
  return !otherAddresses_.empty() || (failure_ && (!dial_ || loop_.now() - startedAt_ < kHandshakeStagger)) ||
         (rival_ && rivalFailure_ && rival_->worthWaiting());
}

// One address has given an answer, which those that stay silent must not hold up for connectTimeout.
void Handshake::onRefusalDue() {
  if (worthWaiting()) return loop_.startTimer(refusalTimer_, kDialStagger);
  timer_.stop();
  fail(refusal()->withMessage(describe()));
}

bool Handshake::identified() const {
  return (awaiting_ > Awaiting::Welcome && awaiting_ != Awaiting::Nothing) ||
         (rival_ && rival_->identified());
}

Error Handshake::withRivalFailure(const Error& own, const Error& rivals) const {
  const Error& telling = own.code() == ErrorCode::Disconnected ? rivals : own;
  return telling.withMessage(concat(own.message(), "; ", rival_->target_.toString(), ": ", rivals.message()));
}

std::string Handshake::describe() const {
  std::string own = !failure_ ? failure_.error().message()
                    : dial_   ? dial_->describe()
                              : "the peer accepted the connection, and has not finished the handshake";
  if (!rival_) return own;
  return concat(own, "; ", rival_->target_.toString(), ": ",
                rivalFailure_ ? rival_->describe() : rivalFailure_.error().message());
}

}  // namespace errand::detail
