#include <errand/transport/mlx5/tag_list.h>

#include <errand/transport/environment.h>
#include <errand/transport/mlx5/matching_receiver.h>

#include <algorithm>

namespace errand::detail::mlx5 {
namespace {

// A device answers a command without a peer's help, so only a broken one takes this long.
constexpr Duration kCommandPatience = std::chrono::seconds(5);
// The device counts in 16 bits, and must never be 2^14 ahead.
constexpr uint16_t kMaxUnreported = 1024;
// A longer message is handed back.
constexpr size_t kMaxLandingBytes = 1 << 30;

}  // namespace

DeviceTagList::DeviceTagList(MatchingReceiver& receiver, uint32_t capacity)
    : receiver_(receiver),
      path_(receiver.directPath()),
      context_(path_.context()),
      bounces_(context_.memory()),
      addresses_(context_.loop().environment().random()),
      entries_(capacity + 1),
      commands_(path_) {
  for (uint32_t index = 0; index <= capacity; ++index) free_.push_back(index);
}

Status DeviceTagList::open(const Route& route) {
  return commands_.isOpen() ? Status() : commands_.open(route, commandsFor(entries_.size() - 1));
}

TagList::Outcome DeviceTagList::add(OffloadedTag& receive, uint64_t tag, MutableBytes into) {
  const bool full = free_.size() == 1 || context_.device().broken;
  if (full || overlapsAnother(into)) {
    roomWanted_ = true;
    return full ? Outcome::Full : Outcome::InUse;
  }
  TagEntry entry{.receive = &receive, .wanted = into, .inUse = true, .commands = 1, .onDevice = true};
  const std::optional<Segment> landing = findLanding(entry, into);
  if (!landing) return Outcome::Unsuitable;
  receive.entry = free_.front();
  free_.pop_front();
  commands_.append(receive.entry, free_.front(), tag, *landing, report());
  entries_[receive.entry] = std::move(entry);
  ++waiting_;
  ++context_.loop().counters().tagOffloadPosts;
  return Outcome::Added;
}

// The device would write both at once, where software takes one message after the other.
bool DeviceTagList::overlapsAnother(Bytes memory) const {
  return std::ranges::any_of(entries_, [&](const TagEntry& entry) {
    const std::less<const std::byte*> before;
    return before(memory.data(), entry.wanted.data() + entry.wanted.size()) &&
           before(entry.wanted.data(), memory.data() + memory.size());
  });
}

// A DC target cannot be stopped for one peer. So there the memory gets a key and an address of its own, and
// is taken from the device by revoking those.
std::optional<Segment> DeviceTagList::findLanding(TagEntry& entry, MutableBytes into) {
  const auto at = [&](const std::byte* address, uint32_t key) {
    return Segment{address, static_cast<uint32_t>(entry.landing.size()), key};
  };
  entry.landing = into.first(std::min(into.size(), kMaxLandingBytes));
  if (into.size() >= kMaxEagerTagBytes && !path_.isDc())
    entry.region = context_.memory().cachedRegistration(entry.landing, true);
  if (entry.region) return at(into.data(), entry.region->localKey());
  if (into.size() < kPinningPaysBytes) {
    if (bounces_.free().empty() && !bounces_.growTo(bounces_.size() + 1)) return std::nullopt;
    entry.bounce = bounces_.take();
    entry.landing = {entry.bounce->data + TaggedFrame::kHeadBytes, Slot::kBytes - TaggedFrame::kHeadBytes};
    return at(entry.landing.data(), entry.bounce->localKey);
  }
  // Receives can wait for long, and must leave some of the budget to transfers.
  if (pinnedBytes_ + entry.landing.size() > context_.budget().limitBytes() / 4) return std::nullopt;
  const uint64_t address = path_.isDc() ? addresses_.take(into.data(), entry.landing.size())
                                        : reinterpret_cast<uintptr_t>(into.data());
  auto region =
      context_.memory().pin(entry.landing, context_.memory().accessFor({.writable = true}), address);
  if (!region) return std::nullopt;
  entry.region = *std::move(region);
  pinnedBytes_ += entry.pinnedBytes = entry.landing.size();
  return at(reinterpret_cast<const std::byte*>(address), entry.region->localKey());
}

void DeviceTagList::stopAll(const Error& why) {
  context_.fail(why);
  for (SendQueue& sendQueue : context_.sendQueues()) sendQueue.halt();
}

bool DeviceTagList::remove(OffloadedTag& receive) {
  TagEntry& entry = entries_[receive.entry];
  if (!broken_) {
    const std::optional<bool> removed = context_.device().broken ? std::nullopt : askToRemove(entry);
    if (removed == false) return false;
    // With no queue pair left, nothing can match. On DC something can, but its key is revoked below.
    if (broken_ = !removed.has_value(); broken_)
      stopAll(Error(ErrorCode::Failed, "its tag list does not answer"));
  }
  entry.receive = nullptr;
  entry.onDevice = false;
  unpin(entry);
  --waiting_;
  ++context_.loop().counters().tagOffloadRemovals;
  return true;
}

// The answer is read where it lies, since the CQEs before it may only be handled from the loop.
std::optional<bool> DeviceTagList::askToRemove(TagEntry& entry) {
  ++entry.commands;
  commands_.remove(indexOf(entry), report());
  std::optional<bool> answer;
  bool failed = false;
  size_t answersDue = commands_.outstanding();
  uint32_t cursor = path_.receiveCompletions().position();
  context_.waitUntil(kCommandPatience, [&] {
    path_.receiveCompletions().peek(cursor, [&](Cqe plain) {
      const TagCqe cqe(plain);
      failed |= cqe.failsCommand();
      if (cqe.endsCommand() && --answersDue == 0) answer = cqe.succeeded();
    });
    return answer.has_value() || failed;
  });
  return answer;
}

void DeviceTagList::abandon(OffloadedTag& receive) {
  TagEntry& entry = entries_[receive.entry];
  entry.receive = nullptr;
  stop(entry);
}

void DeviceTagList::stop(TagEntry& entry) {
  if (!entry.onDevice) return unpin(entry);
  bool ended = false;
  uint64_t sender = entry.sender;
  uint32_t cursor = path_.receiveCompletions().position();
  context_.waitUntil(std::min<Duration>(kAbandonPatience, path_.options().graceTime), [&] {
    path_.receiveCompletions().peek(cursor, [&](Cqe plain) {
      const TagCqe cqe(plain);
      if (!(cqe.startsMatch() || cqe.endsMatch()) || cqe.listEntry() != indexOf(entry)) return;
      if (cqe.startsMatch()) sender = receiver_.senderOfMatch(cqe);
      ended |= cqe.endsMatch();
    });
    const TagChannel* channel = receiver_.channelOf(sender);
    return ended || channel == nullptr || !channel->isServing();
  });
  if (TagChannel* channel = receiver_.channelOf(sender); channel != nullptr && !ended)
    channel->stopReceiving();
  unpin(entry);
}

void DeviceTagList::lose(TagEntry& entry) {
  stop(entry);
  if (OffloadedTag* receive = std::exchange(entry.receive, nullptr))
    context_.tagUser()->onLost(*receive, entry.isRendezvous());
  release(entry);
}

void DeviceTagList::release(TagEntry& entry) {
  entry.receive = nullptr;
  entry.heldByLink = false;
  unpin(entry);
  freeIfDone(entry);
}

void DeviceTagList::unpin(TagEntry& entry) {
  entry.wanted = {};
  entry.region.reset();
  pinnedBytes_ -= std::exchange(entry.pinnedBytes, 0);
}

void DeviceTagList::freeIfDone(TagEntry& entry) {
  if (!entry.inUse || entry.commands > 0 || entry.onDevice || entry.heldByLink) return;
  if (entry.bounce != nullptr) bounces_.giveBack(entry.bounce);
  entry = {};
  free_.push_back(indexOf(entry));
  if (std::exchange(roomWanted_, false)) context_.tagUser()->onListRoom();
}

void DeviceTagList::onCommandEnded(TagCqe cqe) {
  if (commands_.outstanding() == 0) return context_.fail(Error(ErrorCode::Failed, "it answered no command"));
  const uint16_t index = commands_.retire();
  if (index == kNoEntry) {
    synchronising_ = false;
    return;
  }
  TagEntry& entry = entries_[index];
  --entry.commands;
  // It comes from `forget`.
  if (cqe.event() == TagCqe::Synchronised) entry.onDevice = false;
  freeIfDone(entry);
}

bool DeviceTagList::expects(TagCqe cqe) const {
  if (cqe.listEntry() >= entries_.size()) return false;
  const TagEntry& entry = entries_[cqe.listEntry()];
  return entry.onDevice && entry.matched != cqe.startsMatch();
}

TagEntry* DeviceTagList::onMatch(TagCqe cqe) {
  TagEntry& entry = entries_[cqe.listEntry()];
  entry.handedBack |= cqe.handsBack();
  if (cqe.startsMatch()) {
    entry.matched = entry.heldByLink = true;
    entry.header = cqe.header();
    entry.qpNumber = cqe.qpNumber();
    entry.sender = receiver_.senderOfMatch(cqe);
    --waiting_;
    ++context_.loop().counters().tagOffloadMatches;
    if (entry.receive != nullptr) context_.tagUser()->onTaken(*entry.receive);
  }
  if (!cqe.endsMatch()) {
    if (entry.qpNumber == 0) forget(0);
    return &entry;
  }
  entry.onDevice = false;
  entry.sizeBytes = entry.handedBack ? 0 : std::min<size_t>(cqe.sizeBytes(), entry.landing.size());
  if (const std::byte* scattered = cqe.scattered(); scattered != nullptr && !entry.wanted.empty())
    copyBytes(entry.landing.data(), {scattered, std::min<size_t>(entry.sizeBytes, Cqe::kMostScatteredBytes)});
  if (entry.heldByLink) return &entry;
  freeIfDone(entry);
  return nullptr;
}

// A CQE for such an entry may still be waiting, so it is free only after the answer to a later command.
void DeviceTagList::forget(uint32_t qpNumber) {
  for (TagEntry& entry : entries_) {
    if (!entry.matched || !entry.onDevice || entry.qpNumber != qpNumber || entry.givenUp || broken_) continue;
    entry.qpNumber = 0;
    entry.sender = 0;
    entry.givenUp = true;
    ++entry.commands;
    commands_.synchronise(indexOf(entry), report());
  }
}

void DeviceTagList::synchroniseIfDue() {
  const uint16_t unreported = handled_ - reported_;
  if (unreported == 0 || (waiting_ == 0 && unreported < kMaxUnreported) || synchronising_ || broken_) return;
  synchronising_ = true;
  commands_.synchronise(kNoEntry, report());
  ++context_.loop().counters().tagOffloadSyncs;
}

}  // namespace errand::detail::mlx5
