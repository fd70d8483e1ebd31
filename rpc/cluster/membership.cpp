#include <errand/rpc/cluster/membership.h>

#include <errand/rpc/client/stable_hash.h>
#include <errand/transport/base/text.h>

#include <set>

namespace errand::detail {
namespace {

// While a member is down the list may be out of date, so the resolver is asked this often at least.
constexpr Duration kUrgentRefresh = std::chrono::seconds(1);

}  // namespace

Membership::Membership(CallRoute& owner, Peers& peers, std::string actor, Resolver resolver, Duration refresh,
                       std::function<void()> onResolved)
    : owner_(owner),
      peers_(peers),
      node_(owner.node()),
      actor_(std::move(actor)),
      resolver_(std::move(resolver)),
      refresh_(refresh),
      onResolved_(std::move(onResolved)),
      turn_(node_.loop().environment().random()) {
  scheduler = &node_;
}

Membership::~Membership() {
  if (answer_.valid()) PendingAccess::operation(answer_).setWaiter(nullptr);
}

Status Membership::assign(const std::vector<std::string>& addresses) {
  if (addresses.empty()) return Error(ErrorCode::NotFound, "there are no members");
  std::vector<Member> members;
  std::set<std::string> seen;
  for (const std::string& text : addresses) {
    const auto address = Address::parsePeer(text);
    if (!address) return address.error();
    if (!seen.insert(address->toString()).second) continue;
    members.push_back(
        {peers_.remoteChannelTo({.addresses = {*address}, .name = actor_}), stableHash(address->toString())});
  }
  members_ = std::move(members);
  turn_ %= members_.size();
  return {};
}

void Membership::askIfStale() {
  if (answer_.valid() || Waiter::linked()) return;
  const bool troubled = !status_ || std::any_of(members_.begin(), members_.end(),
                                                [](const Member& m) { return m.channel->down(); });
  if (empty() ||
      node_.loop().now() - answeredAt_ >= (troubled ? std::min(refresh_, kUrgentRefresh) : refresh_)) {
    node_.loop().post(*this);
  }
}

// As a job, to ask or because the answer has come; and as a timer, because it has not.
void Membership::run() {
  if (!answer_.valid()) return ask();
  if (answer_.ready()) {
    const auto addresses = PendingAccess::take(answer_);
    return finish(addresses ? assign(*addresses) : addresses.status());
  }
  PendingAccess::operation(answer_).setWaiter(nullptr);
  // Dropping it would wait for a lookup that blocks on another thread. That may still use the resolver.
  answer_.cancel();
  answer_.then([owner = Rc(&owner_)](const auto&) {});
  finish(Error(ErrorCode::Disconnected, "no answer came within connectTimeout"));
}

void Membership::ask() {
  // The resolver may drop the reference, or make a call through it and so queue this again.
  const Rc<CallRoute> owner(&owner_);
  try {
    const RunningScope scope(&node_, nullptr);
    answer_ = resolver_();
    Waiter::unlink();
    Operation& operation = PendingAccess::operation(answer_);
    if (operation.done()) return node_.loop().post(*this);
    operation.setWaiter(this);
    node_.loop().startTimer(*this, node_.loop().options().connectTimeout);
  } catch (...) {
    answer_ = {};
    finish(describeException());
  }
}

void Membership::finish(const Status& status) {
  stop();
  Waiter::unlink();
  answeredAt_ = node_.loop().now();
  status_ = status ? status : status.error().withContext(concat("finding the nodes of \"", actor_, "\""));
  if (!status_) node_.loop().log(LogLevel::Warning, status_.error().message());
  // Last, and from a copy, since it may destroy this.
  std::function<void()>{onResolved_}();
}

NativeChannel& Membership::pickBest(Strategy strategy, uint64_t key, const Channel* avoid) {
  size_t best = 0;
  std::pair<int, uint64_t> bestRank{INT32_MAX, 0};
  size_t index = turn_;
  for (size_t left = members_.size(); left > 0; --left) {
    if (++index == members_.size()) index = 0;
    NativeChannel& channel = *members_[index].channel;
    // A member may have come back while no call was made, and must then have its keys again.
    if (strategy == Strategy::ConsistentHash) channel.forgetOldFailure();
    if (channel.down()) (void)channel.connect();
    const uint64_t score = strategy == Strategy::ConsistentHash ? mixBits(key ^ members_[index].hash)
                           : strategy == Strategy::LeastLoaded
                               ? channel.callsInFlight() + channel.queuedCalls()
                               : 0;
    const std::pair rank{(channel.down() ? 2 : 0) + (&channel == avoid ? 1 : 0), score};
    if (rank < bestRank) std::tie(best, bestRank) = std::pair(index, rank);
  }
  turn_ = best;
  return *members_[best].channel;
}

}  // namespace errand::detail
