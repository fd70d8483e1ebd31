#include <errand/rpc/session/holds.h>

#include <errand/rpc/client/reference.h>
#include <errand/rpc/session/session.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

constexpr int kBeatsPerLease = 4;

}  // namespace

class Holds::Remote final : public Counted {
 public:
  Remote(Session& session, Key key) : session_(&session), key_(std::move(key)) { tell(wire::kRetain); }
  ~Remote() override {
    session_->holds().taken_.erase(key_);
    tell(wire::kRelease);
  }

 private:
  void tell(uint16_t handler) {
    session_->notify(handler, bytesOf(wire::ActorName{0, key_.first, key_.second}));
  }

  const Rc<Session> session_;
  const Key key_;
};

Rc<Counted> Holds::holdRemotely(uint32_t actor, uint64_t token) {
  Remote*& hold = taken_[{actor, token}];
  if (hold == nullptr) hold = new Remote(session_, {actor, token});
  return Rc<Counted>(hold);
}

ActorCell* Holds::actorOf(const AnyRef& reference) const {
  if (!reference) return nullptr;
  const auto channel = RefAccess::reference(reference).route().channel();
  return channel ? session_.directory().findOwn((*channel)->standIn().target()) : nullptr;
}

size_t Holds::countNewHolds(const ReferenceTable& references) const {
  return std::ranges::count_if(references, [this](const AnyRef& reference) {
    const ActorCell* cell = actorOf(reference);
    return cell != nullptr && cell->owned() && !granted_.contains({cell->id(), cell->token()});
  });
}

Status Holds::checkRoomFor(const ReferenceTable& references) const {
  const uint64_t limit = session_.node().loop().options().maxHoldsPerConnection;
  const size_t more = countNewHolds(references);
  if (more == 0 || granted_.size() + offeredHolds_ + more <= limit) return {};
  return Error(
      ErrorCode::Overloaded,
      concat("the connection would hold more owned actors than maxHoldsPerConnection (", limit, ")"));
}

Holds::Offer::Offer(Holds& holds, ReferenceTable& references)
    : holds_(holds), references_(references), newHolds_(holds.countNewHolds(references)) {
  for (const AnyRef& reference : references) {
    const ActorCell* cell = holds.actorOf(reference);
    if (cell == nullptr) continue;
    holds.session_.onSending(*cell);
    leased_ |= cell->lease() != kForever;
    holds.watchFor(cell->lease());
  }
  holds.offers_.pushBack(*this);
  holds.offeredHolds_ += newHolds_;
  holds.leasedOffers_ += leased_ ? 1 : 0;
}

Holds::Offer::~Offer() {
  holds_.offeredHolds_ -= newHolds_;
  holds_.leasedOffers_ -= leased_ ? 1 : 0;
}

void Holds::onRetain(uint32_t actor, uint64_t token) {
  ActorCell* cell = session_.directory().find(actor, token);
  // Only a peer that asks for what it was not offered can reach the limit here.
  if (cell == nullptr || !cell->owned() ||
      granted_.size() >= session_.node().loop().options().maxHoldsPerConnection)
    return;
  granted_[{actor, token}] = {holdLocally(*cell), cell->lease()};
  if (cell->lease() != kForever) leases_.emplace(cell->lease(), Key(actor, token));
  watchFor(cell->lease());
}

void Holds::onRelease(uint32_t actor, uint64_t token) {
  const auto found = granted_.find({actor, token});
  if (found == granted_.end()) return;
  leases_.erase({found->second.lease, found->first});
  granted_.erase(found);
}

void Holds::onClosed() {
  stop();
  leases_.clear();
  granted_.clear();
}

void Holds::watchFor(Duration lease) {
  if (lease >= shortestLease_) return;
  shortestLease_ = lease;
  silence_ = {};
  framesAtBeat_ = session_.connection().framesHeard();
  session_.node().loop().startTimer(*this, lease / kBeatsPerLease);
}

void Holds::run() {
  Connection& connection = session_.connection();
  const Duration beat = shortestLease_ / kBeatsPerLease;
  const bool heard = std::exchange(framesAtBeat_, connection.framesHeard()) != connection.framesHeard();
  silence_ = heard ? Duration(0) : silence_ + beat + Duration(1);
  if (silence_ >= shortestLease_) expireLeases();
  if (leases_.empty() && leasedOffers_ == 0) {
    shortestLease_ = kForever;
    return;
  }
  if (!heard) connection.ping();
  session_.node().loop().startTimer(*this, beat);
}

void Holds::expireLeases() {
  while (!leases_.empty() && leases_.begin()->first <= silence_)
    onRelease(leases_.begin()->second.first, leases_.begin()->second.second);
  for (Offer& offer : offers_) {
    if (!offer.leased_) continue;
    offer.leased_ = false;
    for (AnyRef& reference : offer.references_) {
      const ActorCell* cell = actorOf(reference);
      if (cell == nullptr || cell->lease() == kForever) continue;
      if (cell->lease() <= silence_) {
        reference = {};
      } else {
        offer.leased_ = true;
      }
    }
    leasedOffers_ -= offer.leased_ ? 0 : 1;
  }
}

}  // namespace errand::detail
