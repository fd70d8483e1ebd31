#include <errand/rpc/threads/group_member.h>

#include <errand/rpc/core/node_core.h>
#include <errand/rpc/threads/thread_hub.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

GroupCredentials::Version GroupCredentials::current() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

Status GroupCredentials::replace(const Credentials* credentials, std::span<const Seat> seats) {
  const std::lock_guard replacing(replacing_);
  Version next = current();
  const bool hasTls = !next.credentials.empty();
  if (credentials != nullptr) next.credentials = *credentials;
  auto loaded = Engine::loadReplacement(hasTls, next.credentials);
  if (!loaded) return loaded.error();
  next.loaded = *std::move(loaded);
  ++next.number;
  {
    const std::lock_guard lock(mutex_);
    current_ = std::move(next);
    number_.store(current_.number, std::memory_order_release);
  }
  for (const Seat& seat : seats) {
    (void)seat.queue->deliver([](Node& node) {
      if (!threadsOf(coreOf(node)).closed()) groupMemberOf(coreOf(node))->updateCredentials();
    });
  }
  return {};
}

GroupMember::GroupMember(NodeCore& node, std::span<Seat> seats, size_t index)
    : node_(node), seats_(seats), index_(index) {
  seats_[index].facts = node.engine().facts();
  seats_[index].queue = threadsOf(node).queue();
  if (index == 0) seats_[index].credentials->start(node.loop().options().tls);
  node.engine().setCredentialsUpdater([this] { updateCredentials(); });
  // A route is an index counted from 1.
  node.engine().setRouter([this](uint64_t incarnation) { return indexOf(incarnation).value_or(-1) + 1; });
}

std::optional<size_t> GroupMember::indexOf(uint64_t incarnation) const {
  for (size_t i = 0; i < seats_.size(); ++i) {
    if (seats_[i].facts.incarnation == incarnation) return i;
  }
  return std::nullopt;
}

Status GroupMember::setCredentials(const Credentials& credentials) {
  // To give what this member has is to reload, which must not undo a change that it has not yet heard of.
  const bool reloads = credentials == node_.loop().options().tls;
  Status status = seats_[index_].credentials->replace(reloads ? nullptr : &credentials, seats_);
  updateCredentials();
  return status;
}

void GroupMember::updateCredentials() {
  const GroupCredentials& shared = *seats_[index_].credentials;
  if (shared.number() == credentialsNumber_) return;
  GroupCredentials::Version current = shared.current();
  credentialsNumber_ = current.number;
  node_.engine().useCredentials(current.credentials, std::move(current.loaded));
}

Result<Address> GroupMember::listen(std::string_view text) {
  const auto address = Address::parse(text);
  if (!address) return address.error();
  auto acceptor = node_.loop().environment().listenForGroup(
      *address, [this](Fd socket, uint64_t route) { deal(std::move(socket), route); });
  if (!acceptor) return acceptor.error().withContext(concat("cannot listen on ", printable(trim(text))));
  acceptor_ = *std::move(acceptor);
  return acceptor_->address();
}

// A route that names no member is from before a restart. Any member will tell its dialler that it is stale.
void GroupMember::deal(Fd socket, uint64_t route) {
  Seat& seat = seats_[route != 0 && route <= seats_.size() ? route - 1 : dealt_++ % seats_.size()];
  const uint64_t limit = node_.loop().options().maxConnections;
  if (seat.arriving >= limit) {
    return node_.loop().log(LogLevel::Warning, concat("dropped a connection: maxConnections (", limit,
                                                      ") are waiting for member ", &seat - seats_.data()));
  }
  ++seat.arriving;
  (void)seat.queue->deliver([&seat, socket = std::move(socket)](Node& node) mutable {
    --seat.arriving;
    NodeCore& core = coreOf(node);
    if (core.draining() || threadsOf(core).closed()) return;
    groupMemberOf(core)->updateCredentials();
    core.engine().accept(core.loop().environment().adopt(std::move(socket)));
  });
}

Result<Rc<Connection>> GroupMember::connect(size_t member) {
  CrossThreadQueue& theirs = *seats_[member].queue;
  auto ports =
      ThreadPort::makePair(node_.loop().options().shmRingBytes, seats_[index_].queue->bell(), theirs.bell());
  if (!ports) return ports.error();
  const Status sent = theirs.deliver([port = std::move(ports->second), from = index_](Node& node) mutable {
    // A refusal closes the port, which the dialler sees.
    if (!coreOf(node).drain().closing())
      (void)groupMemberOf(coreOf(node))->open(std::move(port), from, false);
  });
  if (!sent) return sent.error();
  return open(std::move(ports->first), member, true);
}

Result<Rc<Connection>> GroupMember::open(std::unique_ptr<ThreadPort> port, size_t member, bool dialled) {
  Agreement agreement;
  agreement.upgrade = ThreadPort::open(std::move(port), threadsOf(node_).waker());
  agreement.peer = seats_[member].facts;
  agreement.identity.proof = PeerIdentity::Proof::SameGroup;
  agreement.version = wire::kNewestVersion;
  agreement.transport = kMemberTransport;
  return node_.engine().adopt(std::move(agreement), concat("member ", member), dialled);
}

}  // namespace errand::detail
