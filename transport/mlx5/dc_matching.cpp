// Tag matching on DC. All links share the target, so every tag header carries its link's token.
#include <errand/transport/base/text.h>
#include <errand/transport/mlx5/dc_path.h>
#include <errand/transport/mlx5/matching_link.h>

#include <unordered_map>

namespace errand::detail::mlx5 {
namespace {

// Set in every sender, so that none is 0.
constexpr uint64_t kKnownSender = uint64_t{1} << TagFormat::kTokenBits;

// The index, and as much of the secret as fits. The secret's first byte is always 0.
uint64_t tokenOf(const DcHeader& header) {
  return (uint64_t{le32toh(header.secret) >> 8} << 16 | header.index) % kKnownSender;
}

class DcMatchingQueuePair;

class DcMatchingPath final : public DcPath, public MatchingReceiver {
 public:
  DcMatchingPath(DeviceContext& context, const TagAbilities& abilities)
      : DcPath(context), MatchingReceiver(*this, abilities) {}

  using MatchingReceiver::openMatching;

  Result<std::unique_ptr<QueuePair>> createQueuePair(SendQueue& sendQueue, const Route& route) override;
  std::unique_ptr<Link> createLink(LinkParts parts) override;
  bool pollReceives() override { return pollMatching(); }

  /// A device's FIN repeats the header of the request, and so has the token that the peer gave out. This has
  /// the link's own token for each of those.
  std::unordered_map<uint64_t, uint64_t> tokensInFins;

 private:
  uint64_t senderOf(TagCqe cqe, Bytes start) const override;
  TagChannel* channelOf(uint64_t sender) const override;
  void onTargetGone(uint32_t number) override {
    receiveCompletions().disown(number);
    list().forget(number);
  }
};

class DcMatchingQueuePair final : public DcQueuePair, public TagChannel {
 public:
  DcMatchingQueuePair(DcMatchingPath& path, std::shared_ptr<Station> station, SendQueue& sendQueue)
      : DcQueuePair(path, std::move(station), sendQueue), TagChannel(path, sendQueue), matching_(path) {
    // To the device, a packet that starts with 0 has no tag. So any peer can send here as it always does.
    expected_.secret &= htole32(~0xffU);
  }
  ~DcMatchingQueuePair() override {
    if (peerFetches) matching_.tokensInFins.erase(format.token);
  }

  uint64_t token() const { return tokenOf(expected_); }

  ByteVector address() const override {
    ByteVector address = DcQueuePair::address();
    append(address, bytesOf(MatchingTerms{station_->target->fetches ? 1U : 0U, 0}));
    return address;
  }

  Status connect(Bytes peerAddress) override {
    if (Status status = DcQueuePair::connect(peerAddress); !status) return status;
    ByteReader reader(peerAddress);
    const auto peer = reader.read<Address>();
    const auto terms = reader.read<MatchingTerms>();
    peerMatches = reader.ok();
    format = {tokenOf(peer.firstHeader), TagFormat::kDcContextBits,
              TagFormat::ReturnAddress{htobe32(station_->target->number), 0, htobe64(station_->key)}};
    // If two peers chose one token, their FINs could not be told apart. The second gets no requests.
    peerFetches =
        peerMatches && terms.fetches != 0 && matching_.tokensInFins.emplace(format.token, token()).second;
    return {};
  }

 private:
  // What software sends, its FINs too, starts with the DC header.
  void onUntagged(TagCqe, Bytes packet) override {
    if (packet[0] == std::byte{IBV_TMH_FIN}) return link->onUntagged(packet, true);
    ByteReader reader(packet);
    if (admit(reader.read<DcHeader>()) != nullptr) link->onUntagged(reader.rest(), false);
  }
  // It has no room for its number, but the next packet that has shows whether it was lost.
  void onTagged() override { ++expected_.sequence; }

  DcMatchingPath& matching_;
};

Result<std::unique_ptr<QueuePair>> DcMatchingPath::createQueuePair(SendQueue& sendQueue, const Route& route) {
  Status status = checkMtu(route.address);
  if (status) status = list().open(route);
  if (!status) return status.error();
  const auto station = stationFor(route);
  if (!station) return station.error();
  return std::unique_ptr<QueuePair>(std::make_unique<DcMatchingQueuePair>(*this, *station, sendQueue));
}

std::unique_ptr<Link> DcMatchingPath::createLink(LinkParts parts) {
  auto& channel = static_cast<DcMatchingQueuePair&>(parts.sendQueue->queuePair());
  return std::make_unique<MatchingLink>(std::move(parts), list(), channel);
}

uint64_t DcMatchingPath::senderOf(TagCqe, Bytes start) const {
  if (start.size() < sizeof(DcHeader)) return 0;
  if (start[0] == std::byte{IBV_TMH_NO_TAG})
    return kKnownSender | tokenOf(ByteReader(start).read<DcHeader>());
  const uint64_t token = TagFormat::tokenIn(ByteReader(start).read<uint64_t>());
  if (start[0] != std::byte{IBV_TMH_FIN}) return kKnownSender | token;
  const auto found = tokensInFins.find(token);
  return found != tokensInFins.end() ? kKnownSender | found->second : 0;
}

TagChannel* DcMatchingPath::channelOf(uint64_t sender) const {
  auto* found = static_cast<DcMatchingQueuePair*>(find(static_cast<uint16_t>(sender)));
  return found != nullptr && (kKnownSender | found->token()) == sender ? found : nullptr;
}

// A card matches a message before software can see that it is a duplicate. So one with a tag is never sent
// again, and an initiator's reset fails its link. With shared initiators that would be any peer's doing.
Status checkOptions(const Options& options) {
  if (!options.mlx5Devx) return Error(ErrorCode::Unimplemented, "tag matching on DC needs mlx5Devx");
  if (options.mlx5DcPolicy != Mlx5DcPolicy::Random) return {};
  return Error(ErrorCode::Unimplemented, "tag matching on DC needs an mlx5DcPolicy other than random");
}

}  // namespace

Result<std::unique_ptr<DataPath>> createMatchingDcPath(DeviceContext& context) {
  if (Status status = checkOptions(context.loop().options()); !status) return status.error();
  auto path = std::make_unique<DcMatchingPath>(context, TagAbilities(context.device(), true));
  if (Status status = path->openMatching(); !status) return status.error();
  return std::unique_ptr<DataPath>(std::move(path));
}

std::string describeDcMatching(const Device& device, const Options& options) {
  const TagAbilities abilities(device, true);
  const Status allowed = checkOptions(options);
  const QueuePlan plan =
      QueuePlan::foresee(device, options, options.tagOffload && abilities.entries > 0 && allowed);
  if (abilities.entries == 0 || !plan.devx.possible) return "no tag matching" + plan.describe();
  if (!allowed) return concat("no tag matching (", allowed.error().message(), ")", plan.describe());
  return MatchingReceiver::describe(abilities, options) + plan.describe();
}

}  // namespace errand::detail::mlx5
