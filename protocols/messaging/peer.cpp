#include <errand/protocols/messaging/peer.h>

#include <errand/protocols/messaging/message_access.h>
#include <errand/protocols/messaging/worker_core.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

class Peer::Pull : public ValueFlight<Message>, public Listed<Pull> {
 public:
  Pull(Home& home, Peer& peer) : ValueFlight(home), peer_(peer) {
    peer.pulls_.pushBack(*this);
    ++peer.waitingPulls_;
  }

  void succeed(Message message) {
    value = std::move(message);
    end({});
  }
  void cancel(const Error& why, Urgency) override {
    end(why.withContext(concat("pull from ", peer_.name())));
  }

 private:
  void end(Status status) {
    Listed<Pull>::unlink();
    --peer_.waitingPulls_;
    finish(std::move(status));
  }

  Peer& peer_;
};

Peer::Peer(WorkerCore& core, Connection& connection, uint64_t id)
    : core_(core), home_(&core), connection_(&connection), id_(id) {
  retain();
  connection.setObserver(this);
}

Peer::~Peer() {
  while (Kept* kept = pushed_.front()) discard(*kept);
}

Error Peer::whyNotSend() const {
  if (home_->inForkedChild()) return WorkerCore::forkedChildError();
  if (connection_->status() && !connection_->trust()) return connection_->trust().error();
  if (connection_->status()) return {ErrorCode::Disconnected, "the endpoint is closing"};
  return connection_->status().error().withDelivery(Delivery::NotDelivered);
}

void Peer::announceSoon() { core_.loop().post(announceJob_); }

void Peer::announceNow() {
  announceJob_.unlink();
  core_.reportAccept(endpoint());
}

Future<Message> Peer::pull() {
  const auto fail = [&](const Error& error) {
    return failedFuture<Message>(core_, error.withContext(concat("pull from ", name())));
  };
  if (home_->inForkedChild()) return fail(whyNotSend());
  if (Kept* kept = pushed_.popFront()) return {core_, MessageAccess::of(Kept::Owner(kept))};
  if (!connection_->status()) return fail(whyNotSend());
  if (Status status = core_.checkRoomToWait(waitingPulls_); !status) return fail(status.error());
  const auto flight = makeFlight<Pull>(core_, *this);
  track(*flight);
  connection_->watchPeer();
  return Future<Message>(*flight);
}

void Peer::onPushed(Arrival& arrival) {
  Kept::Owner kept = Kept::make(*this, &arrival, arrival.header);
  if (Pull* pull = pulls_.front()) return pull->succeed(MessageAccess::of(std::move(kept)));
  kept->setQueue(this);
  pushed_.pushBack(*kept.release());
}

void Peer::discard(Kept& kept) { Kept::Destroy()(&kept); }

void Peer::countKeptOnCredit(int change) {
  keptOnCredit_ += change;
  const bool lingers = keptOnCredit_ > 0 && !connection_->status();
  if (std::exchange(lingers_, lingers) != lingers) core_.engine().countLingering(lingers ? 1 : -1);
}

Future<> Peer::awaitIn(List<Flight>& list) {
  const auto flight = makeFlight<ValueFlight<void>>(core_);
  list.pushBack(*flight);
  return Future<>(*flight);
}

Future<> Peer::opened() {
  if (!connection_->transport().empty()) return {core_, {}};
  return connection_->status() ? awaitIn(awaitingOpen_) : failedFuture<void>(core_, whyNotSend());
}

bool Peer::delaysClose() const { return core_.remoteAccess().busyWith(*this); }

void Peer::onOpen() {
  core_.remoteAccess().onOpen(*this);
  while (Flight* flight = awaitingOpen_.front()) flight->finish();
  if (awaitsPeer()) connection_->watchPeer();
}

Future<> Peer::close() {
  if (home_->inForkedChild()) return failedFuture<void>(core_, whyNotSend());
  if (std::exchange(canSend_, false)) {
    // A goodbye gets no answer, so one last message asks for the word that all before it have arrived.
    Outbox& outbox = connection_->outbox();
    barrier_.handler = wire::kBarrier;
    barrier_.sync = true;
    if (!outbox.idle() || outbox.unconfirmedMessages() > 0) outbox.send(barrier_);
    connection_->close();
  }
  if (connection_->status()) return awaitIn(awaitingClose_);
  const Status status = closingResult();
  return status ? Future<>(core_, {}) : failedFuture<void>(core_, status.error());
}

Status Peer::closingResult() const {
  if (!lostCopy_ && connection_->outbox().unconfirmedMessages() <= (barrier_.started ? 1 : 0)) return {};
  return Error(
      ErrorCode::Disconnected,
      concat("messages to ", name(), " may have been lost: ", connection_->status().error().message()),
      Delivery::Unknown);
}

void Peer::onClosed(const Error& error) {
  canSend_ = false;
  core_.remoteAccess().onClosed(*this, error);
  while (Flight* flight = flights_.popFront()) Rc(flight)->cancel(error, Urgency::Now);
  while (Flight* flight = awaitingOpen_.front()) flight->finish(error);
  while (Flight* flight = awaitingClose_.front()) flight->finish(closingResult());
  countKeptOnCredit(0);
  unlink();
  core_.reportClose(endpoint(), error);
  release();
}

void Peer::onRefused(const Error& error, uint64_t, uint32_t) {
  core_.reportLoss(endpoint(), error.withContext(concat("message to ", name(), " not delivered")));
}

void Peer::onCopyFailed(const Error& error) {
  lostCopy_ |= !connection_->status();
  core_.reportLoss(endpoint(), error);
}

}  // namespace errand::detail
