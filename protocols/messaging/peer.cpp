#include <errand/protocols/messaging/peer.h>

#include <errand/protocols/messaging/message_access.h>
#include <errand/protocols/messaging/messenger_core.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

class Peer::Pull : public ValueOperation<Message, MessagingOperation>, public Listed<Pull> {
 public:
  Pull(Scheduler* scheduler, Peer& peer) : ValueOperation(scheduler), peer_(peer) {
    peer.pulls_.pushBack(*this);
    ++peer.waitingPulls_;
  }

  void deliver(Message message) {
    setValue(std::move(message));
    end({});
  }
  void cancel(const Error& why, Urgency) override {
    end(why.withContext(concat("pull from ", peer_.name())).withDelivery(Delivery::NotDelivered));
  }

 private:
  void end(Status status) {
    Listed<Pull>::unlink();
    --peer_.waitingPulls_;
    finish(std::move(status));
  }

  Peer& peer_;
};

Peer::Peer(MessengerCore& core, Connection& connection, uint64_t id)
    : core_(core),
      scheduler_(&core.scheduler()),
      connection_(&connection),
      id_(id),
      invited_(!connection.dialled()) {
  retain();
  connection.setObserver(this, Connection::Use::Messaging);
  if (!connection.dialled()) core.loop().post(announceJob_);
}

Peer::~Peer() {
  while (UnexpectedMessage* unexpected = pushed_.front()) discard(*unexpected);
  core_.forgetPeer(id_);
}

Error Peer::whyNotSend() const {
  if (scheduler_->inForkedChild()) return forkedChildError();
  if (connection_->status() && !connection_->trust()) return connection_->trust().error();
  if (connection_->status()) return {ErrorCode::Disconnected, "the endpoint is closing"};
  return connection_->status().error().withDelivery(Delivery::NotDelivered);
}

void Peer::announceNow() {
  announceJob_.unlink();
  core_.reportAccept(endpoint());
}

Future<Message> Peer::pull() {
  const auto fail = [&](const Error& error) {
    return failedFuture<Message>(scheduler(), error.withContext(concat("pull from ", name())));
  };
  if (scheduler_->inForkedChild()) return fail(whyNotSend());
  if (UnexpectedMessage* unexpected = pushed_.popFront())
    return {scheduler(), MessageAccess::of(UnexpectedMessage::Owner(unexpected))};
  if (!connection_->status()) return fail(whyNotSend());
  if (!core_.hasRoomToWait(waitingPulls_)) return fail(core_.noRoomToWait());
  auto operation = makeOperation<Pull>(&scheduler(), *this);
  track(*operation);
  connection_->watchPeer();
  return Future<Message>(std::move(operation));
}

void Peer::onPushed(Arrival& arrival) {
  UnexpectedMessage::Owner unexpected = UnexpectedMessage::make(*this, &arrival, arrival.header);
  if (Pull* pull = pulls_.front()) return pull->deliver(MessageAccess::of(std::move(unexpected)));
  unexpected->setQueue(this);
  pushed_.pushBack(*unexpected.release());
}

void Peer::discard(UnexpectedMessage& unexpected) { UnexpectedMessage::Destroy()(&unexpected); }

void Peer::countOnCredit(int change) {
  onCredit_ += change;
  const bool lingers = onCredit_ > 0 && !connection_->status();
  if (std::exchange(lingers_, lingers) != lingers) core_.engine().countLingering(lingers ? 1 : -1);
}

Future<> Peer::awaitIn(List<MessagingOperation>& list) {
  auto operation = makeOperation<MessagingOperation>(&scheduler());
  operation->trackIn(list);
  return Future<>(std::move(operation));
}

Future<> Peer::opened() {
  if (!connection_->transport().empty()) return {scheduler(), {}};
  return connection_->status() ? awaitIn(awaitingOpen_) : failedFuture<void>(scheduler(), whyNotSend());
}

bool Peer::delaysClose() const { return core_.extension().busyWith(*this); }

void Peer::onOpen() {
  core_.extension().onOpen(*this);
  while (MessagingOperation* operation = awaitingOpen_.front()) operation->finish();
  if (awaitsPeer()) connection_->watchPeer();
}

Future<> Peer::close() {
  if (scheduler_->inForkedChild()) return failedFuture<void>(scheduler(), whyNotSend());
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
  return status ? Future<>(scheduler(), {}) : failedFuture<void>(scheduler(), status.error());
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
  core_.extension().onClosed(*this, error);
  while (MessagingOperation* operation = operations_.popFront()) Rc(operation)->cancel(error, Urgency::Now);
  while (MessagingOperation* operation = awaitingOpen_.front()) operation->finish(error);
  while (MessagingOperation* operation = awaitingClose_.front()) operation->finish(closingResult());
  countOnCredit(0);
  unlink();
  if (invited_) core_.reportClose(endpoint(), error);
  release();
}

bool Peer::onRefused(const Error& error, uint64_t, uint32_t) {
  core_.reportLoss(endpoint(), error.withContext(concat("message to ", name(), " not delivered")));
  return true;
}

void Peer::onCopyFailed(const Error& error) {
  lostCopy_ |= !connection_->status();
  core_.reportLoss(endpoint(), error);
}

}  // namespace errand::detail
