#include <errand/transport/mlx5/matching_receiver.h>

#include <errand/transport/base/text.h>
#include <errand/transport/mlx5/matching_link.h>

namespace errand::detail::mlx5 {

TagChannel::~TagChannel() {
  if (link != nullptr) link->onQueuePairGone();
  onLinkClosed();
  while (openRequests_ > 0) onFin();
}

bool TagChannel::tryExpectFin() {
  if (openRequests_ == kMaxOpenRequests || !owner_.context().receives().trySetAside()) return false;
  ++openRequests_;
  return true;
}

void TagChannel::onFin() {
  --openRequests_;
  owner_.context().receives().endSetAside();
}

void TagChannel::onLinkClosed() {
  link = nullptr;
  matchingReceiver_.dropPartial(*this);
}

void TagChannel::stopReceiving() {
  // A send queue that has closed may still be sending its last frames.
  if (link != nullptr) owner_.fail(SendQueue::takenBackError());
}

std::string MatchingReceiver::describe(const TagAbilities& abilities, const Options& options) {
  return concat("tag matching of ", abilities.entries, " receives ", abilities.fetches ? "with" : "without",
                " rendezvous (tagOffload is ", options.tagOffload ? "on" : "off", ")");
}

Status MatchingReceiver::openMatching() {
  DeviceContext& context = path_.context();
  if (entries_ == 0) return Error(ErrorCode::Unimplemented, "it has no tag matching");
  if (context.receiveCapacity() < 2 * kLeastPostedEntries)
    return Error(ErrorCode::Overloaded,
                 concat(context.receiveCapacity(), " receive buffers are too few for that"));
  const ibv_tm_cap tags{entries_, DeviceTagList::commandsFor(entries_)};
  if (Status status = path_.open(&tags); !status) return status;
  context.receives().keepPosted(path_.plan().spareSlots());
  return {};
}

// A larger packet would not fit its stride. Smaller ones would take more strides than their credit covers.
Status MatchingReceiver::checkMtu(const PortAddress& port) const {
  const StridedQueue* strided = path_.stridedQueue();
  if (strided == nullptr || port.mtuBytes() == strided->strideBytes()) return {};
  return Error(ErrorCode::Failed, concat("its multi-packet receives are for an MTU of ",
                                         strided->strideBytes(), ", and the path has ", port.mtuBytes()));
}

TagChannel* MatchingReceiver::linked(uint64_t sender) const {
  TagChannel* channel = channelOf(sender);
  return channel != nullptr && channel->link != nullptr ? channel : nullptr;
}

bool MatchingReceiver::pollMatching() {
  const bool worked = path_.receiveCompletions().poll(DirectPath::kPollBatch, [&](Cqe plain) {
    const TagCqe cqe(plain);
    if (cqe.endsCommand()) return list_.onCommandEnded(cqe);
    if (cqe.failsCommand()) return path_.context().fail(cqe.error().withContext("its tag list"));
    // Only the count of a filler is known to be valid.
    const bool filler = path_.stridedQueue() != nullptr && cqe.isFiller();
    if (!filler && (cqe.startsMatch() || cqe.endsMatch())) return onMatch(cqe);
    onBuffer(cqe);
  });
  list_.synchroniseIfDue();
  return worked;
}

void MatchingReceiver::onMatch(TagCqe cqe) {
  if (!list_.expects(cqe)) {
    if (TagChannel* channel = linked(senderOfMatch(cqe))) reject(*channel);
    return;
  }
  TagEntry* entry = list_.onMatch(cqe);
  if (entry == nullptr) return;
  TagChannel* channel = linked(entry->sender);
  if (channel != nullptr && cqe.startsMatch()) {
    if (!mayStartMessage(*channel, true)) reject(*channel);
    channel->onTagged();
  }
  if (channel != nullptr) return channel->link->onMatch(*entry, cqe);
  if (cqe.startsMatch()) list_.lose(*entry);
}

void MatchingReceiver::onBuffer(TagCqe cqe) {
  StridedQueue::Slots spent{};
  const Fragment fragment = takeFragment(cqe, spent);
  if (cqe.failed()) {
    onFailedReceive(cqe);
  } else if (path_.stridedQueue() != nullptr && cqe.isFiller()) {
    ++path_.context().loop().counters().mlx5Fillers;
  } else if (fragment.first) {
    onFirstFragment(cqe, fragment);
  } else {
    onLaterFragment(cqe, fragment);
  }
  for (Slot* slot : spent) {
    if (slot != nullptr) path_.context().onReceived(nullptr, {}, slot);
  }
}

// Even if it is not sound, its bytes are those that were likeliest meant, since on DC they name the sender.
MatchingReceiver::Fragment MatchingReceiver::takeFragment(TagCqe cqe, StridedQueue::Slots& spent) {
  Counters& counters = path_.context().loop().counters();
  const std::byte* scattered = cqe.failed() ? nullptr : cqe.scattered();
  Fragment fragment{.sound = cqe.isSend()};
  size_t sizeBytes = cqe.sizeBytes();
  MutableBytes room;
  if (StridedQueue* strided = path_.stridedQueue()) {
    ++counters.mlx5Strides;
    const StridedQueue::Taken taken =
        strided->take(cqe.wqeIndex(), scattered != nullptr ? 0 : cqe.stride(), spent);
    if (taken.data != nullptr) room = {taken.data, strided->strideBytes()};
    sizeBytes = cqe.fragmentBytes();
    fragment.first = cqe.isFirst();
    fragment.last = cqe.isLast();
    fragment.sound &= taken.exists && (fragment.last || (sizeBytes == room.size() && !cqe.immediate()));
  } else if (Slot* slot = spent[0] = path_.receiveQueue().take(cqe.wqeIndex())) {
    room = {slot->data, Slot::kBytes};
  }
  if (room.empty()) {
    path_.onUnknownEntry();
    fragment.sound = false;
  }
  if (scattered != nullptr) {
    room = scattered_;
    copyBytes(scattered_, {scattered, std::min(sizeBytes, room.size())});
    ++counters.mlx5ScatteredPackets;
  }
  fragment.sound &= sizeBytes <= room.size();
  fragment.bytes = room.first(std::min(sizeBytes, room.size()));
  return fragment;
}

void MatchingReceiver::onFirstFragment(TagCqe cqe, const Fragment& fragment) {
  bool unexpected = cqe.event() == TagCqe::Unexpected;
  path_.context().loop().counters().tagOffloadMisses += unexpected ? 1 : 0;
  TagChannel* channel = linked(senderOf(cqe, fragment.bytes));
  const Reassembly::Source source =
      path_.stridedQueue() != nullptr ? cqe.source(path_.isDc()) : Reassembly::Source();
  if (TagChannel* previous = reassembly_.ownerOf(source)) [[unlikely]] {
    reassembly_.forget(source);
    // It may be the rest of that message, wrongly marked, and the count must never be ahead of the device's.
    if (reassembly_.partialOf(*previous)->unexpected && (channel == nullptr || channel == previous)) {
      unexpected = false;
      reject(*previous);
      channel = nullptr;
    }
  }
  if (channel != nullptr) {
    // The device sends its FINs apart from the link's other messages.
    const bool fin = !unexpected && !fragment.bytes.empty() && fragment.bytes[0] == std::byte{IBV_TMH_FIN};
    if (fragment.sound && (fin ? fragment.last : mayStartMessage(*channel, unexpected))) {
      if (fragment.last) return deliver(*channel, cqe, fragment.bytes);
      if (reassembly_.tryBegin(*channel, source, unexpected, fragment.bytes)) return;
      channel->link->onMisbehaviour("there is no memory to put an RDMA packet together");
    } else {
      reject(*channel);
    }
  }
  if (unexpected) list_.countHandled();
}

void MatchingReceiver::onLaterFragment(TagCqe cqe, const Fragment& fragment) {
  const bool unexpected = cqe.event() == TagCqe::Unexpected;
  TagChannel* channel = reassembly_.ownerOf(cqe.source(path_.isDc()));
  if (channel == nullptr) {
    // Unless its start was dropped for want of a working link, this is a start that is not marked as one.
    channel = linked(senderOf(cqe, fragment.bytes));
    if (channel == nullptr || channel->link->misbehaved()) return;
    if (unexpected) list_.countHandled();
    return reject(*channel);
  }
  Reassembly::Partial& partial = *reassembly_.partialOf(*channel);
  if (!fragment.sound || partial.unexpected != unexpected || !partial.tryAppend(fragment.bytes))
    return reject(*channel);
  if (!fragment.last) return;
  ++path_.context().loop().counters().mlx5Reassemblies;
  // The link may close while it has these bytes.
  std::optional<Reassembly::Partial> whole = reassembly_.remove(*channel);
  deliver(*channel, cqe, whole->bytes);
}

// A DC initiator that is reset in mid-message sends that message again, unless it has a tag.
bool MatchingReceiver::mayStartMessage(TagChannel& channel, bool tagged) {
  const Reassembly::Partial* partial = reassembly_.partialOf(channel);
  if (partial == nullptr) [[likely]]
    return true;
  if (!path_.isDc() || tagged || partial->unexpected) return false;
  dropPartial(channel);
  return true;
}

void MatchingReceiver::deliver(TagChannel& channel, TagCqe cqe, MutableBytes message) {
  if (cqe.event() != TagCqe::Unexpected) return channel.onUntagged(cqe, message);
  channel.onTagged();
  channel.link->onUnexpected(message, cqe.immediate());
}

void MatchingReceiver::reject(TagChannel& channel) {
  dropPartial(channel);
  channel.link->onMisbehaviour("a completion or a fragment from the peer is malformed or out of turn");
}

void MatchingReceiver::dropPartial(TagChannel& channel) {
  const std::optional<Reassembly::Partial> partial = reassembly_.remove(channel);
  if (!partial) return;
  ++path_.context().loop().counters().mlx5PartialsDropped;
  if (partial->unexpected) list_.countHandled();
}

}  // namespace errand::detail::mlx5
