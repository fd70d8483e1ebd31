#include <errand/protocols/rma/service.h>

#include <errand/protocols/rma/region.h>
#include <errand/transport/base/text.h>

namespace errand::detail::rma {
namespace {

Error revoked() { return {ErrorCode::Stale, "the region was revoked"}; }

// The owner's other threads, and other workers that expose the same words, may be updating them too.
template <class Word>
Word apply(std::byte* address, const Request& request) {
  const std::atomic_ref<Word> word(*reinterpret_cast<Word*>(address));
  const auto operand = static_cast<Word>(request.operand);
  auto expected = static_cast<Word>(request.expected);
  switch (static_cast<Atomic::Operation>(request.operation)) {
    case Atomic::Add:
      return word.fetch_add(operand);
    case Atomic::And:
      return word.fetch_and(operand);
    case Atomic::Or:
      return word.fetch_or(operand);
    case Atomic::Xor:
      return word.fetch_xor(operand);
    case Atomic::Swap:
      return word.exchange(operand);
    case Atomic::CompareSwap:
      word.compare_exchange_strong(expected, operand);
  }
  return expected;
}

}  // namespace

Service::Service(Target& target, Region& region, const Request& request)
    : target_(&target), region_(&region), request_(request), reply_{request.id} {
  target.services_.pushBack(*this);
  ++target.openServices_;
}

Service::~Service() { --target_->openServices_; }

void Service::destroy() {
  const Rc<Target> target = target_;
  target->loop().blocks().destroy(this);
}

MutableBytes Service::range() const { return region_->bytes().subspan(request_.offset, request_.sizeBytes); }

void Service::put(Arrival& arrival) {
  if (arrival.isWhole()) {
    copyBytes(range().data(), arrival.payload());
    return reply({});
  }
  incoming_ = arrival.takePayload();
  if (incoming_->ended()) return reply(incoming_->status());
  region_->addUser(*this);
  incoming_->setListener(this);
  incoming_->receive(range());
}

void Service::onReceiveEnded(const Status& status) {
  leaveRegion();
  reply(status);
}

void Service::get() {
  payload = Bytes(range());
  // An empty reply needs no memory, so revoking must not withdraw it: nothing would be sent in its place.
  if (payload.size() > 0) region_->addUser(*this);
  reply({});
}

void Service::update() {
  reply_.previous = request_.sizeBytes == 4 ? apply<uint32_t>(range().data(), request_)
                                            : apply<uint64_t>(range().data(), request_);
  reply({});
}

void Service::grant(const Terms& terms, std::vector<RemoteRegion> furtherKeys) {
  grants_ = true;
  furtherKeys_ = std::move(furtherKeys);
  payload = std::as_bytes(std::span(furtherKeys_));
  if (!furtherKeys_.empty()) protocol = Protocol::Eager;
  reply({}, bytesOf(terms));
}

void Service::voidGrant(const Name& region) {
  if (grants_ && queued() && request_.region.id == region.id)
    ByteWriter(header_.data() + sizeof reply_).write(Terms{});
}

void Service::stop() {
  failure_ = revoked();
  if (incoming_) return incoming_->abort(revoked(), Urgency::Now);
  if (active()) return target_->connection().outbox().withdraw(*this, Urgency::Now);
  reply(failure_);
}

void Service::leaveRegion() {
  if (!Listed<UserTag>::linked()) return;
  Listed<UserTag>::unlink();
  region_->onUserGone();
}

void Service::reply(const Status& status, Bytes extra) {
  if (!status) {
    reply_.errorCode = static_cast<uint64_t>(status.error().code());
    extra = textBytes(std::string_view(status.error().message()).substr(0, wire::kMaxErrorTextBytes));
  }
  header_ = Block(target_->loop().blocks(), sizeof reply_ + extra.size());
  ByteWriter out(header_.data());
  out.write(reply_);
  out.put(extra);
  header = header_.bytes();
  handler = static_cast<uint16_t>(Kind::Reply);
  target_->connection().outbox().send(*this);
}

// A get whose bytes never set out still owes a reply.
void Service::onFinished(const Status& status) {
  if (status || payload.size() == 0 || delivery() != Delivery::NotDelivered) return destroy();
  if (failure_) failure_ = status;
  payload = {};
  target_->loop().post(*this);
}

void Service::run() { reply(failure_); }

Target::Target(Peer& peer) : peer_(&peer) {}
Target::~Target() = default;

Status Target::serve(Region& region, Kind kind, const Request& request, Arrival& arrival) {
  if (openServices_ >= kMaxServices)
    return Error(ErrorCode::Overloaded, "the peer has too many replies under way on this connection");
  if (kind == Kind::Grant &&
      (grants_.size() >= kMaxGrants || released_.size() >= kMaxGrants || grants_.contains(region.name().id)))
    return Error(ErrorCode::Overloaded, "the peer grants no further key on this connection");
  Service& service = *loop().blocks().make<Service>(*this, region, request);
  if (kind != Kind::Grant) ++loop().counters().remoteOpsServed;
  if (kind == Kind::Put) {
    service.put(arrival);
  } else if (kind == Kind::Get) {
    service.get();
  } else if (kind == Kind::Atomic) {
    region.update(service);
  } else {
    (grants_[region.name().id] = region.grant(*this))->start(service);
  }
  return {};
}

void Target::onRelease(const Name& region) {
  const auto found = grants_.find(region.id);
  if (found == grants_.end()) return;
  Grant& grant = *found->second;
  released_.emplace(&grant, std::move(found->second));
  grants_.erase(found);
  grant.release();
}

void Target::forget(const Grant& grant) {
  if (released_.erase(&grant) != 0) return;
  const Name region = grant.region();
  // The peer would use a key that is gone, and lose its connection, before the recall came.
  for (Service& service : services_) service.voidGrant(region);
  grants_.erase(region.id);
}

// The connection has ended the services that it had. Those that are left wait for a job or for their turn.
void Target::close() {
  while (Service* service = services_.popFront()) service->destroy();
  while (!grants_.empty()) grants_.begin()->second->end();
  while (!released_.empty()) released_.begin()->second->end();
}

}  // namespace errand::detail::rma
