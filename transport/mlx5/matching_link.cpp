// The life of a MatchingLink, and what it receives.
#include <errand/transport/mlx5/matching_link.h>

#include <errand/transport/base/text.h>

#include <algorithm>

namespace errand::detail::mlx5 {
namespace {

constexpr std::string_view kBadTagPacket = "the peer sent a tag packet that is malformed or out of turn";

}  // namespace

MatchingLink::MatchingLink(LinkParts parts, DeviceTagList& list, TagChannel& channel)
    : RdmaLink(std::move(parts)), list_(list), user_(*context_->tagUser()), channel_(&channel) {
  channel_->link = this;
}

void MatchingLink::activate() {
  RdmaLink::activate();
  if (!sendQueue_ || channel_ == nullptr || !channel_->peerMatches) return;
  format_ = channel_->format;
  framing_ = user_.makeFraming();
  user_.onLinkOpened({context_, &list_});
}

void MatchingLink::close() {
  if (!sendQueue_) return;
  if (channel_ != nullptr) std::exchange(channel_, nullptr)->onLinkClosed();
  silence_.stop();
  for (const Fetch& fetch : std::exchange(fetches_, {})) list_.lose(*fetch.entry);
  const bool awaited = std::exchange(awaitsFrame_, false);
  if (matched_ != nullptr) {
    list_.lose(*std::exchange(matched_, nullptr));
  } else if (awaited) {
    list_.countHandled();
  }
  if (framing_) user_.onLinkClosed(list_);
  RdmaLink::close();
}

void MatchingLink::onUntagged(Bytes packet, bool fromDevice) {
  if (misbehaved()) return;
  if (!packet.empty() && packet[0] == std::byte{IBV_TMH_FIN}) return onFin(packet, fromDevice);
  onPacket(packet);
}

// Whether a packet with a tag header may come now.
bool MatchingLink::admitTagged() {
  if (misbehaved()) return false;
  if (framing_ && matched_ == nullptr && !awaitsFrame_ && expectsPacket()) return true;
  onMisbehaviour(kBadTagPacket);
  return false;
}

// Until it comes, a receive is taken, or the list is out of step.
void MatchingLink::awaitFrame() {
  awaitsFrame_ = true;
  onConsumed(false);
  if (loop_.options().peerTimeout != kForever) loop_.startTimer(silence_, loop_.options().peerTimeout);
}

void MatchingLink::onSilence() {
  sendQueue_->fail(Error(ErrorCode::Disconnected, concat("the peer was silent for peerTimeout (",
                                                         formatDuration(loop_.options().peerTimeout),
                                                         ") in the middle of a message")));
}

void MatchingLink::onUnexpected(MutableBytes packet, std::optional<uint32_t> immediate) {
  if (!admitTagged()) return list_.countHandled();
  const auto header = ByteReader(packet).read<ibv_tmh>();
  const bool rendezvous = header.opcode == IBV_TMH_RNDV;
  const bool eager = immediate && !rendezvous;
  if (eager ? packet.size() < sizeof header || packet.size() > sizeof header + kMaxEagerTagBytes
            : packet.size() != (rendezvous ? format_.requestBytes() : sizeof header)) {
    onMisbehaviour(kBadTagPacket);
  } else if (eager) {
    deliverEager(header, *immediate, packet, nullptr);
  } else {
    awaitFrame();
    if (rendezvous) oweFin(header);
    return;
  }
  list_.countHandled();
}

void MatchingLink::onMatch(TagEntry& entry, TagCqe cqe) {
  if (cqe.startsMatch()) {
    if (!admitTagged()) return list_.lose(entry);
    matched_ = &entry;
    // An eager message is handed over once it has landed, which is before the next one starts.
    if (entry.isRendezvous()) awaitFrame();
  }
  if (!cqe.endsMatch()) return;
  if (entry.isRendezvous()) return onFetchEnded(entry);
  if (entry.handedBack)
    return sendQueue_->fail(Error(ErrorCode::Disconnected, "a tag message did not arrive whole"));
  if (cqe.immediate() ? entry.sizeBytes > kMaxEagerTagBytes : entry.sizeBytes > 0)
    return onMisbehaviour(kBadTagPacket);
  if (!cqe.immediate()) return awaitFrame();
  matched_ = nullptr;
  std::byte* head = entry.bounce != nullptr ? entry.bounce->data : list_.blankFrame();
  deliverEager(entry.header, *cqe.immediate(), {head, TaggedFrame::kHeadBytes + entry.sizeBytes}, &entry);
}

void MatchingLink::deliverEager(const ibv_tmh& header, uint32_t immediate, MutableBytes frame,
                                TagEntry* entry) {
  onConsumed((immediate & kStarvedBit) != 0);
  const uint64_t word = uint64_t{immediate & ~kStarvedBit} << format_.contextBits | format_.contextOf(header);
  const FrameTag tag = framing_->restore(be64toh(header.tag), word, frame.data());
  if (entry == nullptr) return sink_->onFrame(tag, frame);
  deliverMatched(*entry, tag, frame, entry->bounce == nullptr);
}

void MatchingLink::onAwaitedFrame(FrameTag tag, Bytes frame) {
  awaitsFrame_ = false;
  silence_.stop();
  if (matched_ != nullptr) return deliverMatched(*std::exchange(matched_, nullptr), tag, frame, false);
  sink_->onFrame(tag, frame);
  list_.countHandled();
}

void MatchingLink::deliverMatched(TagEntry& entry, FrameTag tag, Bytes frame, bool placed) {
  TagMatch match{be64toh(entry.header.tag), entry.receive, placed};
  user_.arriving = &match;
  // A device that has handed the request back is done with the memory, which an ordinary read then fills.
  const bool fetching = entry.isRendezvous() && (entry.onDevice || !entry.handedBack);
  offered_ = fetching ? &entry : nullptr;
  sink_->onFrame(tag, frame);
  user_.arriving = nullptr;
  const bool unread = !fetching || std::exchange(offered_, nullptr) != nullptr;
  if (match.accepted) entry.receive = nullptr;
  if (unread) return list_.lose(entry);
  if (!entry.onDevice) finishFetch(entry);
}

void MatchingLink::read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) {
  // Until the user has the match, a read is one that the frame's receipts have set going.
  if (offered_ == nullptr || user_.arriving != nullptr || !sendQueue_)
    return RdmaLink::read(key, offset, into, completion);
  offered_->receive = nullptr;
  fetches_.push_back({std::exchange(offered_, nullptr), key, offset, into, &completion});
}

void MatchingLink::onFetchEnded(TagEntry& entry) {
  ++(entry.handedBack ? loop_.counters().tagOffloadHandBacks : loop_.counters().tagOffloadReads);
  if (entry.handedBack) oweFin(entry.header);
  // At once, since the peer may have had its FIN, and its goodbye may be next.
  finishFetch(entry);
}

// A long message is asked for in pieces, each as the one before it completes.
void MatchingLink::finishFetch(TagEntry& entry) {
  for (;;) {
    const auto found = std::ranges::find(fetches_, &entry, &Fetch::entry);
    if (found == fetches_.end()) return;
    const Fetch fetch = *found;
    fetches_.erase(found);
    if (fetch.offset + fetch.into.size() > entry.sizeBytes) {
      list_.release(entry);
      return RdmaLink::read(fetch.key, fetch.offset, fetch.into, *fetch.completion);
    }
    const Bytes landed = entry.landing.subspan(fetch.offset, fetch.into.size());
    if (entry.bounce != nullptr) copyBytes(fetch.into.data(), landed);
    (entry.bounce != nullptr ? loop_.counters().bytesStaged : loop_.counters().bytesRdmaRead) +=
        landed.size();
    offered_ = &entry;
    fetch.completion->onComplete({});
    if (std::exchange(offered_, nullptr) != nullptr) return list_.release(entry);
  }
}

void MatchingLink::abandon(Completion& completion) {
  const auto found = std::ranges::find(fetches_, &completion, &Fetch::completion);
  if (found == fetches_.end()) return RdmaLink::abandon(completion);
  TagEntry& entry = *found->entry;
  fetches_.erase(found);
  list_.lose(entry);
}

}  // namespace errand::detail::mlx5
