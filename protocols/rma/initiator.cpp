#include <errand/protocols/rma/initiator.h>

#include <errand/protocols/rma/notice.h>
#include <errand/transport/base/text.h>

namespace errand::detail::rma {

class Initiator::Flush : public MessagingOperation, public Listed<Flush> {
 public:
  Flush(Scheduler* scheduler, Initiator& initiator)
      : MessagingOperation(scheduler), upToId(initiator.lastId_), owner_(&initiator) {
    initiator.flushes_.pushBack(*this);
    ++initiator.openOperations_;
  }

  void cancel(const Error& why, Urgency) override { end(describeFlush(owner_->peer(), why)); }
  void end(Status status) {
    Listed<Flush>::unlink();
    --owner_->openOperations_;
    finish(std::move(status));
  }

  const uint64_t upToId;

 private:
  const Rc<Initiator> owner_;
};

Status Initiator::checkRoom() const {
  const uint64_t limit = peer_->core().loop().options().maxQueuedCalls;
  if (openOperations_ < limit) return {};
  return Error(ErrorCode::Overloaded, concat("the endpoint has reached maxQueuedCalls (", limit, ")"));
}

void Initiator::open(RemoteOperation& operation) {
  operation.retain();
  operation.work_.request.id = ++lastId_;
  ++openOperations_;
  peer_->track(operation);
  connection().watchPeer();
}

void Initiator::enqueue(RemoteOperation& operation) {
  open(operation);
  operation.after_ = fencedId_;
  queued_.pushBack(operation);
  schedule();
}

Future<> Initiator::flush() {
  MessengerCore& core = peer_->core();
  if (endedUpTo(lastId_)) return {core.scheduler(), {}};
  if (Status status = checkRoom(); !status)
    return failedFuture<void>(core.scheduler(), describeFlush(*peer_, status.error()));
  auto operation = makeOperation<Flush>(&core.scheduler(), *this);
  peer_->track(*operation);
  connection().watchPeer();
  return Future<>(std::move(operation));
}

bool Initiator::endedUpTo(uint64_t id) const {
  const RemoteOperation* oldest = started_.empty() ? queued_.front() : started_.front();
  return oldest == nullptr || oldest->request().id > id;
}

void Initiator::schedule() {
  const Connection::State state = connection().state();
  if (!queued_.empty() && state != Connection::State::Opening && state != Connection::State::Closed)
    peer_->core().loop().post(*this);
}

void Initiator::run() {
  const Rc<Initiator> self(this);
  while (!queued_.empty() && tryStart(*queued_.front())) {
  }
}

// The link has no such limit, but what is allowed must not depend on the path.
Status Initiator::checkSize(const RemoteOperation& operation) const {
  const bool puts = operation.kind() == Kind::Put;
  const uint64_t limit =
      puts ? connection().peer().maxBulkBytes : peer_->core().loop().options().maxBulkBytes;
  if (operation.kind() == Kind::Atomic || operation.request().sizeBytes <= limit) return {};
  return tooLarge(operation.request().sizeBytes, puts ? "the peer's maxBulkBytes" : "maxBulkBytes", limit);
}

bool Initiator::tryStart(RemoteOperation& operation) {
  if (Status status = connection().trust() ? checkSize(operation) : connection().trust(); !status) {
    operation.fail(status.error());
    return true;
  }
  Link& link = connection().link();
  const Name& region = operation.request().region;
  const auto found = grants_.find(region);
  HeldGrant* grant = found == grants_.end() ? nullptr : &found->second;
  if (grant == nullptr && link.remoteRegions() != nullptr && !operation.asked_ &&
      grants_.size() < kMaxGrants) {
    if (requests_.size() >= kWindow) return false;
    operation.asked_ = true;
    askForGrant(region);
    return false;
  }
  if (grant != nullptr && grant->state == HeldGrant::State::Asked) return false;

  // As a message it waits with the others, while the peer's credentials are in doubt.
  const bool native = !connection().outbox().paused() && grant != nullptr &&
                      grant->state == HeldGrant::State::Held && operation.fits(grant->terms);
  if (!endedUpTo(operation.after_)) {
    // The link can keep the order among its own operations. Any other takes a wait.
    if (!native || (!requests_.empty() && requests_.begin()->first <= operation.after_)) return false;
    if (std::exchange(fencedInLinkId_, operation.after_) != operation.after_) link.remoteRegions()->fence();
  }
  if (!native && requests_.size() >= kWindow) return false;

  operation.Listed<RemoteOperation>::unlink();
  started_.pushBack(operation);
  Counters& counters = peer_->core().loop().counters();
  ++(native ? counters.remoteOpsNative : counters.remoteOpsByMessage);
  if (native) {
    ++grant->users;
    operation.grantUsed_ = region;
    operation.startNative(grant->keys);
  } else {
    sendRequest(operation);
  }
  return true;
}

void Initiator::askForGrant(const Name& region) {
  grants_.emplace(region, HeldGrant());
  auto operation =
      makeOperation<RemoteOperation>(&peer_->scheduler(), *this, WorkRequest{Kind::Grant, {0, region}});
  open(*operation);
  sendRequest(*operation);
}

void Initiator::sendRequest(RemoteOperation& operation) {
  requests_.emplace(operation.request().id, &operation);
  operation.startMessage();
}

void Initiator::onReply(Arrival& arrival) {
  ByteReader reader(arrival.header);
  const auto reply = reader.read<Reply>();
  const auto found = requests_.find(reply.id);
  if (reader.ok() && found != requests_.end()) found->second->onReply(reply, reader.rest(), arrival);
}

void Initiator::onGranted(const Name& region, const Terms& terms, Bytes furtherKeys) {
  HeldGrant& grant = grants_[region] = {HeldGrant::State::Held, terms, {{terms.sizeBytes, terms.key}}};
  for (ByteReader reader(furtherKeys);
       reader.rest().size() >= sizeof(RemoteRegion) && grant.keys.size() < kMaxKeysOfGrant;) {
    const auto part = reader.read<RemoteRegion>();
    if (part.sizeBytes > UINT64_MAX - grant.terms.sizeBytes) break;
    grant.keys.push_back(part);
    grant.terms.sizeBytes += part.sizeBytes;
  }
  schedule();
}

void Initiator::onRecall(const Name& region) {
  const auto grant = grants_.find(region);
  if (grant == grants_.end() || grant->second.state != HeldGrant::State::Held) return;
  grant->second.state = HeldGrant::State::Recalled;
  releaseIfUnused(grant);
}

void Initiator::releaseIfUnused(Grants::iterator grant) {
  if (grant->second.state != HeldGrant::State::Recalled || grant->second.users > 0) return;
  sendNotice(connection(), Kind::Release, grants_.extract(grant).key());
}

void Initiator::onEnded(RemoteOperation& operation) {
  operation.Listed<RemoteOperation>::unlink();
  requests_.erase(operation.request().id);
  --openOperations_;
  // The connection's end says nothing of what has taken effect, so it completes no flush.
  if (!connection().status()) return;
  if (operation.kind() == Kind::Grant) {
    const auto grant = grants_.find(operation.request().region);
    if (grant != grants_.end() && grant->second.state == HeldGrant::State::Asked && !operation.status())
      grants_.erase(grant);
  } else if (operation.grantUsed_) {
    const auto grant = grants_.find(*operation.grantUsed_);
    --grant->second.users;
    releaseIfUnused(grant);
  }
  while (!flushes_.empty() && endedUpTo(flushes_.front()->upToId)) flushes_.front()->end({});
  schedule();
  if (openOperations_ == 0) connection().onQuieter();
}

void Initiator::close(const Error& error) {
  Job::unlink();
  while (!requests_.empty()) requests_.begin()->second->fail(error);
  while (RemoteOperation* operation = started_.front()) operation->fail(error);
  while (RemoteOperation* operation = queued_.front()) operation->fail(error);
  grants_.clear();
}

}  // namespace errand::detail::rma
