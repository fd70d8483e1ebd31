#include <errand/transport/mlx5/matching_path.h>

#include <errand/transport/base/text.h>
#include <errand/transport/mlx5/matching_link.h>

namespace errand::detail::mlx5 {
namespace {

// A receive queue that matches tags works only with this many buffers in it.
constexpr uint32_t kLeastPostedBuffers = 33;

/// Follows the address of the sending queue pair, and precedes that of the other.
struct MatchingTerms {
  uint32_t fetches;
  uint32_t reserved;
};
static_assert(sizeof(MatchingTerms) == 8);

struct TagAbilities {
  explicit TagAbilities(const Device& device) {
    ibv_device_attr_ex attributes{};
    if (ibv_query_device_ex(device.context.get(), nullptr, &attributes) != 0) return;
    const ibv_tm_caps& found = attributes.tm_caps;
    if (found.max_sge == 0) return;
    entries = std::min(DeviceTagList::kMostEntries, found.max_num_tags);
    while (entries > 0 && DeviceTagList::commandsFor(entries) > found.max_ops) --entries;
    // The kernel sets that flag only for a device that also does rendezvous.
    fetches =
        (found.flags & IBV_TM_CAP_RC) != 0 && found.max_rndv_hdr_size >= sizeof(ibv_tmh) + sizeof(ibv_rvh);
  }

  uint32_t entries = 0;
  bool fetches = false;
};

}  // namespace

MatchingQueuePair::MatchingQueuePair(MatchingPath& path, SendQueue& sendQueue, const Route& route)
    : DirectRcQueuePair(path, sendQueue, route),
      matching_(path),
      receiver_(std::make_unique<DirectRcQueuePair>(path, sendQueue, route)) {}

MatchingQueuePair::~MatchingQueuePair() {
  if (link != nullptr) link->onQueuePairGone();
  dropReceiver();
  if (qp() != nullptr) matching_.list().forget(qp()->qp_num);
  while (openRequests_ > 0) onFin();
}

Status MatchingQueuePair::open() {
  Status status = DirectRcQueuePair::open();
  if (status) status = receiver_->open(false);
  if (status) matching_.enrol(receiver_->qp()->qp_num, *this);
  return status;
}

void MatchingQueuePair::dropReceiver() {
  if (!receiver_ || receiver_->qp() == nullptr) return;
  const uint32_t number = receiver_->qp()->qp_num;
  receiver_.reset();
  matching_.list().forget(number);
}

ByteVector MatchingQueuePair::address() const {
  ByteVector address = RcQueuePair::address();
  if (!receiver_) return address;
  append(address, bytesOf(MatchingTerms{matching_.fetches() ? 1U : 0U, 0}));
  append(address, receiver_->address());
  return address;
}

Status MatchingQueuePair::connect(Bytes peerAddress) {
  if (peerAddress.size() <= kAddressBytes) {
    dropReceiver();
    return RcQueuePair::connect(peerAddress);
  }
  ByteReader reader(peerAddress.subspan(kAddressBytes));
  peerFetches_ = reader.read<MatchingTerms>().fetches != 0;
  const Status status = RcQueuePair::connect(reader.rest());
  return status ? receiver_->connect(peerAddress) : status;
}

void MatchingQueuePair::halt() {
  if (receiver_) {
    sendQueue_.awaitAnotherQuiescing();
    receiver_->halt();
  }
  RcQueuePair::halt();
}

void MatchingQueuePair::stopReceiving() {
  // A send queue that has closed may still be sending its last frames.
  if (link != nullptr) sendQueue_.fail(SendQueue::takenBackError());
  if (receiver_) return receiver_->halt();
  RcQueuePair::halt();
}

bool MatchingQueuePair::tryExpectFin() {
  if (openRequests_ == kMaxOpenRequests || !context_.receives().trySetAside()) return false;
  ++openRequests_;
  return true;
}

void MatchingQueuePair::onFin() {
  --openRequests_;
  context_.receives().endSetAside();
}

Result<std::unique_ptr<DataPath>> MatchingPath::create(DeviceContext& context) {
  const TagAbilities abilities(context.device());
  if (abilities.entries == 0) return Error(ErrorCode::Unimplemented, "it has no tag matching");
  if (context.receiveCapacity() < 2 * kLeastPostedBuffers)
    return Error(ErrorCode::Overloaded,
                 concat(context.receiveCapacity(), " receive buffers are too few for that"));
  auto path = std::make_unique<MatchingPath>(context, abilities.entries, abilities.fetches);
  const ibv_tm_cap tags{abilities.entries, DeviceTagList::commandsFor(abilities.entries)};
  if (Status status = path->open(&tags); !status) return status.error();
  context.receives().keepPosted(kLeastPostedBuffers);
  return std::unique_ptr<DataPath>(std::move(path));
}

std::string MatchingPath::describe(const Device& device, const Options& options) {
  const TagAbilities abilities(device);
  if (abilities.entries == 0) return "no tag matching";
  // libmlx5 gives the receive queue a helper on port 1, with an address that RoCE does not take.
  ibv_port_attr port{};
  if (ibv_query_port(device.context.get(), 1, &port) == 0 && port.link_layer == IBV_LINK_LAYER_ETHERNET)
    return "no tag matching on RoCE";
  return concat("tag matching of ", abilities.entries, " receives ", abilities.fetches ? "with" : "without",
                " rendezvous (tagOffload is ", options.tagOffload ? "on" : "off", ")");
}

Result<std::unique_ptr<QueuePair>> MatchingPath::createQueuePair(SendQueue& sendQueue, const Route& route) {
  auto queuePair = std::make_unique<MatchingQueuePair>(*this, sendQueue, route);
  Status status = list_.open(route);
  if (status) status = queuePair->open();
  if (!status) return status.error();
  return std::unique_ptr<QueuePair>(std::move(queuePair));
}

std::unique_ptr<Link> MatchingPath::createLink(LinkParts parts) {
  return std::make_unique<MatchingLink>(std::move(parts), list_);
}

bool MatchingPath::pollReceives() {
  const bool worked = receiveCompletions().poll(kPollBatch, [&](Cqe plain) {
    const TagCqe cqe(plain);
    if (cqe.endsCommand()) return list_.onCommandEnded(cqe);
    if (cqe.failsCommand()) return context().fail(cqe.error().withContext("its tag list"));
    auto* queuePair = static_cast<MatchingQueuePair*>(queuePairOf(cqe));
    if (cqe.startsMatch() || cqe.endsMatch()) {
      onMatch(cqe, queuePair != nullptr ? queuePair->link : nullptr);
    } else {
      onBuffer(cqe, queuePair);
    }
  });
  list_.synchroniseIfDue();
  return worked;
}

void MatchingPath::onMatch(TagCqe cqe, MatchingLink* link) {
  TagEntry* entry = list_.onMatch(cqe);
  if (entry == nullptr) return;
  if (link != nullptr) return link->onMatch(*entry, cqe);
  if (cqe.startsMatch()) list_.lose(*entry);
}

void MatchingPath::onBuffer(TagCqe cqe, MatchingQueuePair* queuePair) {
  Slot* slot = takeBuffer(cqe);
  if (slot == nullptr) return;
  MatchingLink* link = queuePair != nullptr && !cqe.failed() ? queuePair->link : nullptr;
  const bool unexpected = cqe.event() == TagCqe::Unexpected;
  context().loop().counters().tagOffloadMisses += unexpected ? 1 : 0;
  if (link != nullptr) {
    const bool isSend = cqe.kind() == MLX5_CQE_RESP_SEND || cqe.kind() == MLX5_CQE_RESP_SEND_IMM;
    const MutableBytes packet(slot->data, isSend ? cqe.sizeBytes() : 0);
    if (const std::byte* scattered = cqe.scattered()) {
      copyBytes(packet.data(), {scattered, packet.size()});
      ++context().loop().counters().mlx5ScatteredPackets;
    }
    if (unexpected) {
      link->onUnexpected(packet, cqe.immediate());
    } else {
      link->onUntagged(packet, cqe.qpNumber() == queuePair->qp()->qp_num);
    }
  } else if (unexpected) {
    list_.countHandled();
  }
  context().onReceived(nullptr, {}, slot);
}

bool MatchingPath::isServing(uint32_t qpNumber) const {
  const MatchingQueuePair* queuePair = matchingQueuePair(qpNumber);
  return queuePair != nullptr && queuePair->link != nullptr && queuePair->sendQueue().status();
}

void MatchingPath::stopReceiving(uint32_t qpNumber) {
  if (MatchingQueuePair* queuePair = matchingQueuePair(qpNumber)) queuePair->stopReceiving();
}

void MatchingPath::stopAll(const Error& why) {
  context().fail(why);
  for (SendQueue& sendQueue : context().sendQueues()) sendQueue.halt();
}

}  // namespace errand::detail::mlx5
