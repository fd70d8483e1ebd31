#include <errand/transport/mlx5/matching_path.h>

#include <errand/transport/base/text.h>
#include <errand/transport/mlx5/matching_link.h>
#include <errand/transport/mlx5/rc_path.h>

namespace errand::detail::mlx5 {
namespace {

class MatchingPath final : public RcPath, public MatchingReceiver {
 public:
  MatchingPath(DeviceContext& context, const TagAbilities& abilities)
      : RcPath(context), MatchingReceiver(*this, abilities), fetches_(abilities.fetches) {}

  using MatchingReceiver::checkMtu;
  using MatchingReceiver::openMatching;
  /// Whether the device does rendezvous too.
  bool fetches() const { return fetches_; }

  Result<std::unique_ptr<QueuePair>> createQueuePair(SendQueue& sendQueue, const Route& route) override;
  std::unique_ptr<Link> createLink(LinkParts parts) override;
  bool pollReceives() override { return pollMatching(); }

 private:
  uint64_t senderOf(TagCqe cqe, Bytes) const override { return cqe.qpNumber(); }
  TagChannel* channelOf(uint64_t sender) const override;
  void onFailedReceive(TagCqe cqe) override { queuePairOf(cqe); }

  const bool fetches_;
};

/// A device fetches and answers a rendezvous only on a queue pair that has no send queue. So between two
/// that match tags, each side's sending queue pair is connected to such a one. With any other peer this is
/// an ordinary queue pair.
class MatchingQueuePair final : public DirectRcQueuePair, public TagChannel {
 public:
  MatchingQueuePair(MatchingPath& path, SendQueue& sendQueue, const Route& route)
      : DirectRcQueuePair(path, sendQueue, route),
        TagChannel(path, sendQueue),
        matching_(path),
        receiver_(std::make_unique<DirectRcQueuePair>(path, sendQueue, route)) {}
  ~MatchingQueuePair() override {
    dropReceiver();
    if (number() != 0) matching_.list().forget(number());
  }

  Status open() {
    Status status = DirectRcQueuePair::open();
    if (status) status = receiver_->open(Qp::Role::Fetcher);
    if (status) matching_.enrol(receiver_->number(), *this);
    return status;
  }

  ByteVector address() const override {
    ByteVector address = RcQueuePair::address();
    if (!receiver_) return address;
    append(address, bytesOf(MatchingTerms{matching_.fetches() ? 1U : 0U, 0}));
    append(address, receiver_->address());
    return address;
  }

  Status connect(Bytes peerAddress) override {
    peerMatches = peerAddress.size() > kAddressBytes;
    ByteReader reader(peerAddress);
    if (peerMatches) {
      reader.take(kAddressBytes);
      peerFetches = reader.read<MatchingTerms>().fetches != 0;
    } else {
      dropReceiver();
    }
    Status status = RcQueuePair::connect(reader.rest());
    if (status && receiver_) status = receiver_->connect(peerAddress);
    if (!status) return status;
    // The address has been checked by now.
    const auto peer = ByteReader(peerAddress).read<PortAddress>();
    return peer.mtu < route_.address.mtu ? matching_.checkMtu(peer) : Status();
  }

  void halt() override {
    if (receiver_) {
      sendQueue_.awaitAnotherQuiescing();
      receiver_->halt();
    }
    RcQueuePair::halt();
  }

 private:
  // Only the peer's device sends to the queue pair that sends from here.
  void onUntagged(TagCqe cqe, Bytes packet) override { link->onUntagged(packet, cqe.qpNumber() == number()); }

  void stopReceiving() override {
    TagChannel::stopReceiving();
    if (receiver_) return receiver_->halt();
    RcQueuePair::halt();
  }

  void dropReceiver() {
    const uint32_t dropped = receiver_ ? receiver_->number() : 0;
    receiver_.reset();
    if (dropped != 0) matching_.list().forget(dropped);
  }

  MatchingPath& matching_;
  std::unique_ptr<DirectRcQueuePair> receiver_;
};

Result<std::unique_ptr<QueuePair>> MatchingPath::createQueuePair(SendQueue& sendQueue, const Route& route) {
  auto queuePair = std::make_unique<MatchingQueuePair>(*this, sendQueue, route);
  Status status = checkMtu(route.address);
  if (status) status = list().open(route);
  if (status) status = queuePair->open();
  if (!status) return status.error();
  return std::unique_ptr<QueuePair>(std::move(queuePair));
}

std::unique_ptr<Link> MatchingPath::createLink(LinkParts parts) {
  auto& channel = static_cast<MatchingQueuePair&>(parts.sendQueue->queuePair());
  return std::make_unique<MatchingLink>(std::move(parts), list(), channel);
}

TagChannel* MatchingPath::channelOf(uint64_t sender) const {
  return static_cast<MatchingQueuePair*>(find(sender));
}

}  // namespace

Result<std::unique_ptr<DataPath>> createMatchingRcPath(DeviceContext& context) {
  auto path = std::make_unique<MatchingPath>(context, TagAbilities(context.device(), false));
  if (Status status = path->openMatching(); !status) return status.error();
  return std::unique_ptr<DataPath>(std::move(path));
}

std::string describeRcMatching(const Device& device, const Options& options) {
  const TagAbilities abilities(device, false);
  const QueuePlan plan = QueuePlan::foresee(device, options, options.tagOffload && abilities.entries > 0);
  if (abilities.entries == 0) return "no tag matching" + plan.describe();
  // libmlx5 gives the receive queue a helper on port 1, with an address that RoCE does not take.
  ibv_port_attr port{};
  if (!plan.devx.used() && ibv_query_port(device.context.get(), 1, &port) == 0 &&
      port.link_layer == IBV_LINK_LAYER_ETHERNET) {
    return "no tag matching on RoCE without mlx5Devx" + plan.describe();
  }
  return MatchingReceiver::describe(abilities, options) + plan.describe();
}

}  // namespace errand::detail::mlx5
