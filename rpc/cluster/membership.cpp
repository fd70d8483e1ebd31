#include <errand/rpc/cluster/membership.h>

#include <errand/rpc/stock/address.h>
#include <errand/transport/base/text.h>
#include <errand/transport/environment.h>

#include <map>

namespace errand::detail {
namespace {

constexpr Duration kLongestBeat = std::chrono::milliseconds(250);

Result<Address> parseMember(std::string_view text) {
  return stock::hasScheme(text) ? stock::parsePeer(text) : Address::parsePeer(text);
}
constexpr int kBeatsPerEjection = 4;

}  // namespace

Membership::Membership(Peers& peers, stock::StockPeers& stock, std::string actor,
                       const BalanceOptions& options)
    : node_(&peers.node()),
      peers_(peers),
      stock_(stock),
      actor_(std::move(actor)),
      options_(options),
      beat_(std::min(options.ejectAfter / kBeatsPerEjection, kLongestBeat)),
      retryBudget_(options.retryBurst),
      turn_(node_->loop().environment().random() >> 1) {}

Membership::~Membership() {
  for (const auto& watcher : watchers_)
    watcher->finish(Error(ErrorCode::Cancelled, "the cluster was dropped"));
}

Rc<PeerChannel> Membership::channelTo(std::string_view text) {
  const Address address = parseMember(text).value();
  if (stock::hasScheme(text)) return stock_.channelTo(address);
  return peers_.remoteChannelTo({.addresses = {address}, .name = actor_});
}

Result<std::string> Membership::canonical(std::string_view address) {
  const auto parsed = parseMember(address);
  if (!parsed) return parsed.error();
  return stock::hasScheme(address) ? stock::print(*parsed) : parsed->toString();
}

Status Membership::assign(const std::vector<ClusterMember>& members) {
  std::map<std::string, const ClusterMember*> wanted;
  for (const ClusterMember& member : members) {
    const auto address = canonical(member.address);
    if (!address) return address.error();
    if (member.weight == 0 || member.weight > ClusterMember::kMaxWeight)
      return expected(concat("a weight from 1 to ", ClusterMember::kMaxWeight), concat(member.weight));
    wanted.try_emplace(*address, &member);
  }
  const auto same = [](const auto& entry, const std::unique_ptr<Member>& member) {
    return entry.first == member->address && entry.second->weight == member->weight;
  };
  if (version_ != 0 && std::ranges::equal(wanted, members_, same)) return {};

  // Both are sorted, so those that stay come in the order in which they are wanted.
  std::vector<std::unique_ptr<Member>> staying;
  for (std::unique_ptr<Member>& member : std::exchange(members_, {})) {
    if (wanted.contains(member->address)) {
      staying.push_back(std::move(member));
      continue;
    }
    leave(*member, member->state());
    byAddress_.erase(member->address);
    member->channel().closeWhenUnused();
  }
  auto stays = staying.begin();
  equalWeights_ = true;
  for (const auto& [text, given] : wanted) {
    const bool isNew = stays == staying.end() || (*stays)->address != text;
    Member& member = *members_.emplace_back(
        isNew ? std::make_unique<Member>(*this, text, channelTo(given->address)) : std::move(*stays++));
    if (member.state() == Member::State::Serving)
      servingWeight_ = servingWeight_ - member.weight + given->weight;
    member.weight = given->weight;
    equalWeights_ &= member.weight == members_.front()->weight;
    if (!isNew) continue;
    byAddress_[member.address] = &member;
    // At random, so that clients which start together do not all dial the same members first.
    node_->loop().environment().random() % 2 == 0 ? idle_.pushBack(member) : idle_.pushFront(member);
  }
  ring_.reset();
  ++version_;
  for (const auto& watcher : std::exchange(watchers_, {})) watcher->finish();
  onChanged();
  return {};
}

Error Membership::inContext(const Error& error) const {
  return error.withDelivery(Delivery::NotDelivered)
      .withContext(concat("finding the nodes of \"", actor_, "\""));
}

void Membership::update(const Result<std::vector<ClusterMember>>& found) {
  const Status outcome = found ? assign(*found) : found.status();
  const Status before = std::exchange(status_, outcome ? outcome : inContext(outcome.error()));
  if (!status_ && (before || before.error().message() != status_.error().message()))
    node_->loop().log(LogLevel::Warning, status_.error().message());
  if (version_ == 0) {
    for (const auto& watcher : std::exchange(watchers_, {})) watcher->finish(status_);
  }
  onChanged();
}

Member* Membership::find(std::string_view address) const {
  const auto found = byAddress_.find(address);
  return found != byAddress_.end() ? found->second : nullptr;
}

bool Membership::usable(std::string_view address) {
  attend();
  Member* member = find(address);
  if (member != nullptr && member->state() == Member::State::Down) member->wake();
  return member != nullptr && !member->ejected();
}

HashRing& Membership::ring() {
  if (ring_) return *ring_;
  std::vector<HashRing::Entry> entries;
  entries.reserve(members_.size());
  for (const auto& member : members_) entries.push_back({stableHash(member->address), member->weight});
  return ring_.emplace(std::move(entries));
}

Pending<void> Membership::changedSince(uint64_t version) {
  const auto watcher = makeOperation<Operation>(node_.get());
  version == version_ ? node_->current().adopt(*watcher) : watcher->finish();
  if (!watcher->done()) {
    std::erase_if(watchers_, [](const Rc<Operation>& other) { return other->done(); });
    watchers_.push_back(watcher);
    pollForWatchers();
  }
  return Pending<void>(*watcher);
}

void Membership::pollForWatchers() {
  if (!source_ || !source_->isPolled() ||
      std::ranges::all_of(watchers_, &Operation::done, &Rc<Operation>::get))
    return;
  source_->refresh();
  node_->loop().startTimer(pollTimer_,
                           std::clamp<Duration>(options_.refresh, beat_, std::chrono::seconds(1)));
}

void Membership::await(Client& client) {
  if (!client.linked()) clients_.pushBack(client);
}

void Membership::enter(Member& member) {
  if (member.state() == Member::State::Idle) idle_.pushBack(member);
  if (member.state() == Member::State::Connecting) connecting_.pushBack(member);
  if (member.state() == Member::State::Down) ++downCount_;
  if (member.state() != Member::State::Serving) return;
  member.servingIndex = serving_.size();
  serving_.push_back(&member);
  servingWeight_ += member.weight;
  member.credit = node_->loop().environment().random() % servingWeight_;
}

void Membership::leave(Member& member, Member::State state) {
  member.Listed<Member>::unlink();
  if (state == Member::State::Down) --downCount_;
  if (state != Member::State::Serving) return;
  (serving_[member.servingIndex] = serving_.back())->servingIndex = member.servingIndex;
  serving_.pop_back();
  servingWeight_ -= member.weight;
}

void Membership::onMemberChanged(Member& member, Member::State before) {
  leave(member, before);
  enter(member);
  if (before < Member::State::NotServing && member.ejected() && member.state() != Member::State::Draining)
    ++node_->loop().counters().ejections;
  onChanged();
}

void Membership::onChanged() {
  steady_ = false;
  if (!clients_.empty()) node_->loop().post(changeJob_);
}

void Membership::attend() {
  if (source_ && (!used_ || options_.refresh < beat_)) source_->refresh();
  used_ = true;
  if (!beatTimer_.running()) node_->loop().startTimer(beatTimer_, beat_);
}

void Membership::onBeat() {
  steady_ = false;
  const bool used = std::exchange(used_, false) || !clients_.empty();
  bool awaited = used;
  for (const auto& member : members_) awaited |= member->onBeat(beat_, used);
  if (awaited) node_->loop().startTimer(beatTimer_, beat_);
}

void Membership::tellClients() {
  const Rc<Membership> self(this);
  List<Client> clients;
  clients.takeAll(clients_);
  while (Client* client = clients.popFront()) client->onMembersChanged();
}

}  // namespace errand::detail
