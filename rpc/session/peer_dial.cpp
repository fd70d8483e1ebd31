#include <errand/rpc/session/peer_dial.h>

#include <errand/rpc/session/peers.h>
#include <errand/transport/base/text.h>
#include <errand/transport/environment.h>

namespace errand::detail {
namespace {

constexpr int kCertainRank = 3;

}  // namespace

PeerDial::PeerDial(Peers& peers, const Target& target, Callback callback)
    : peers_(peers), target_(target), callback_(std::move(callback)) {}

Session* PeerDial::Attempt::start() {
  Address address = dial.target_.addresses[index];
  const Status allowed =
      index < dial.target_.firstUntrusted ? Status() : dial.peers_.applyDialFilter(address);
  DialBackoff::Record last;
  const auto found =
      allowed ? dial.peers_.sessionTo(address, dial.target_.incarnation, last) : allowed.error();
  failure = found ? last.cause : found.status();
  if (!found) return nullptr;
  if (*found == nullptr) {
    dial.peers_.node().loop().startTimer(*this, last.wait);
  } else if ((*found)->connection().state() == Connection::State::Opening) {
    session = *found;
    session->await(*this);
  } else {
    return *found;
  }
  return nullptr;
}

void PeerDial::Attempt::onSettled(const Status& opened) {
  Session* const settled = std::exchange(session, nullptr);
  failure = opened;
  dial.report(opened ? dial.win(*settled) : dial.advance());
}

void PeerDial::Attempt::run() {
  if (Session* open = start()) return dial.report(dial.win(*open));
  if (!underWay()) dial.report(dial.advance());
}

Result<Session*> PeerDial::advance() {
  stop();
  // After a Stale, the remaining addresses share one last stagger.
  const bool stale = staleAttempt() != nullptr;
  while (attempts_.size() < target_.addresses.size()) {
    Attempt& attempt = attempts_.emplace_back(*this, attempts_.size());
    if (Session* open = attempt.start()) return win(*open);
    if (attempt.session == nullptr || stale) continue;
    if (attempts_.size() < target_.addresses.size()) peers_.node().loop().startTimer(*this, kDialStagger);
    return nullptr;
  }
  if (std::ranges::none_of(attempts_, &Attempt::underWay)) return failure();
  if (stale && !staleTimer_.running()) peers_.node().loop().startTimer(staleTimer_, kDialStagger);
  return nullptr;
}

const PeerDial::Attempt* PeerDial::staleAttempt() const {
  for (const Attempt& attempt : attempts_) {
    if (!attempt.underWay() && !attempt.failure && rankOf(attempt) == kCertainRank) return &attempt;
  }
  return nullptr;
}

void PeerDial::onStaleDue() {
  // The node is alive after all if it has answered at another address. Choosing a transport may take longer.
  const auto found = [](const Attempt& attempt) {
    return attempt.session != nullptr && attempt.session->connection().identified();
  };
  const Attempt* stale = staleAttempt();
  if (stale == nullptr || std::ranges::any_of(attempts_, found)) return;
  const Error error = stale->failure.error().withMessage(describe());
  closeOthersThan(nullptr);
  report(error);
}

void PeerDial::closeOthersThan(const Session* kept) {
  for (const Attempt& attempt : attempts_) {
    if (attempt.session != nullptr && attempt.session != kept) attempt.session->closeWhenUnused();
  }
}

Session* PeerDial::win(Session& session) {
  closeOthersThan(&session);
  return &session;
}

void PeerDial::report(const Result<Session*>& outcome) {
  if (!outcome || *outcome != nullptr) std::exchange(callback_, nullptr)(outcome);
}

// Stale is the one certain answer, unless it comes from an address that many hosts have, such as a bridge's.
int PeerDial::rankOf(const Attempt& failed) const {
  const ErrorCode code = failed.failure.error().code();
  if (code != ErrorCode::Stale) return code == ErrorCode::Disconnected ? 2 : 1;
  const Address& address = target_.addresses[failed.index];
  if (!address.foreign) return kCertainRank;
  const std::vector<std::string> own = peers_.node().loop().environment().interfaceAddresses();
  return std::ranges::count(own, address.host) != 0 ? 0 : kCertainRank;
}

Error PeerDial::failure() const {
  if (attempts_.size() == 1) return attempts_.front().failure.error();
  const auto rank = [this](const Attempt& attempt) { return rankOf(attempt); };
  return std::ranges::max_element(attempts_, {}, rank)->failure.error().withMessage(describe());
}

bool PeerDial::pausing() const {
  return std::ranges::none_of(attempts_, [](const Attempt& attempt) { return attempt.session != nullptr; });
}

std::string PeerDial::describe() const {
  std::string text;
  for (const Attempt& attempt : attempts_) {
    if (!text.empty()) text += "; ";
    if (target_.addresses.size() > 1) text += printable(target_.addresses[attempt.index].toString()) + ": ";
    const std::string before = attempt.failure ? "" : attempt.failure.error().message();
    text += attempt.session == nullptr ? before
                                       : concat(attempt.session->connection().describeOpening(),
                                                before.empty() ? "" : ", and before that: ", before);
  }
  return text;
}

}  // namespace errand::detail
