#include <errand/protocols/messaging/tag_offload.h>

#include <errand/protocols/messaging/messenger_core.h>
#include <errand/protocols/messaging/tag_framing.h>

#include <algorithm>
#include <array>

namespace errand::detail {
namespace {

// Receives are offloaded past no more than this many that are not, which bounds the work for each.
constexpr size_t kMaxPassedOver = 16;

Error lostError() { return {ErrorCode::Disconnected, "its message was lost with the sender's connection"}; }

}  // namespace

class TagOffload::Receive : public TagReceive,
                            public OffloadedTag,
                            public Listed<Receive>,
                            public Listed<TakenTag> {
 public:
  enum class Place : uint8_t {
    Software,  ///< In the matcher.
    Device,    ///< In the matcher and in `list`.
    Taken,     ///< In neither: the device has given it a message, whose frame is still to come.
    Settled,
  };

  Receive(Scheduler* scheduler, TagOffload& owner, const Destination& into, const ReceiveOptions* options)
      : TagReceive(scheduler, into, options), owner_(owner) {
    if (into.isContiguous() && areDefault(options)) memory = into.bytes();
  }

  void leaveMatcher() {
    if (matcher_ != nullptr) std::exchange(matcher_, nullptr)->remove(*this);
  }
  void returnToMatcher() {
    matcher_ = &owner_.matcher_;
    matcher_->restore(*this);
  }

  /// It waits no more, and so holds up no later receive.
  void settle() {
    place = Place::Settled;
    Listed<Receive>::unlink();
    Listed<TakenTag>::unlink();
    list.reset();
    if (!owner_.waiting_.empty()) scheduler()->loop().atTurnEnd(owner_.fillJob_);
  }
  void fail(const Error& why) {
    settle();
    finish(named(pattern, nullptr, why).withDelivery(Delivery::NotDelivered));
  }

  void cancel(const Error& why, Urgency urgency) override {
    if (place == Place::Device) owner_.takeBack(*this);
    if (place != Place::Taken) {
      if (place == Place::Software) settle();
      return TagReceive::cancel(why, urgency);
    }
    if (urgency == Urgency::Now) {
      list->abandon(*this);
      return fail(why);
    }
    // A timeout outranks a request to cancel, which a match overrules.
    if (cancelled || why.code() != ErrorCode::Cancelled) cancelled = why;
  }

  Place place = Place::Software;
  /// Empty if no device can fill it.
  MutableBytes memory;
  std::shared_ptr<TagList> list;
  /// While it was taken, a message that it admits went elsewhere.
  bool overtaken = false;
  Status cancelled;

 private:
  TagOffload& owner_;
};

TagOffload::TagOffload(MessengerCore& core, TagMatcher& matcher) : core_(core), matcher_(matcher) {
  Transports& transports = core.engine().transports();
  for (const std::string& name : transports.enabled()) {
    if (Transport* transport = transports.find(name)) transport->offloadTags(*this);
  }
}

Rc<TagReceive> TagOffload::post(const TagPattern& pattern, const Peer* from, const Destination& into,
                                const ReceiveOptions* options) {
  const auto receive = makeOperation<Receive>(&core_.scheduler(), *this, into, options);
  if (!pattern.isExact() || pattern.source != kAnySource) receive->memory = {};
  receive->post(matcher_, pattern, from);
  waiting_.pushBack(*receive);
  // Now, since the caller may not run the loop again before the message comes.
  fill();
  return Rc<TagReceive>(receive.get());
}

void TagOffload::fill() {
  if (!listHasLinks_ || listIsFull_) return;
  std::array<const TagPattern*, kMaxPassedOver> older;
  size_t passedOver = 0;
  for (Receive& receive : waiting_) {
    if (receive.place != Receive::Place::Software) continue;
    const auto competes = [&](const TagPattern* other) {
      return ((other->tag ^ receive.pattern.tag) & other->mask) == 0;
    };
    if (!receive.memory.empty() && std::none_of(older.begin(), older.begin() + passedOver, competes)) {
      const TagList::Outcome outcome = list_->add(receive, receive.pattern.tag, receive.memory);
      if (outcome == TagList::Outcome::Added) {
        receive.place = Receive::Place::Device;
        receive.list = list_;
        continue;
      }
      if (listIsFull_ = outcome == TagList::Outcome::Full; listIsFull_) return;
      if (outcome == TagList::Outcome::Unsuitable) receive.memory = {};
    }
    if (passedOver == older.size()) return;
    older[passedOver++] = &receive.pattern;
  }
}

// False if a message got there first.
bool TagOffload::takeBack(Receive& receive) {
  if (!receive.list->remove(receive)) {
    onTaken(receive);
    return false;
  }
  receive.place = Receive::Place::Software;
  receive.list.reset();
  return true;
}

// The newest goes first, or a message could pass an older one that has left and take it.
void TagOffload::takeBackAll(const std::function<bool(const Receive&)>& chosen) {
  std::vector<Receive*> listed;
  for (Receive& receive : waiting_) {
    if (receive.place == Receive::Place::Device && chosen(receive)) listed.push_back(&receive);
  }
  for (; !listed.empty(); listed.pop_back()) takeBack(*listed.back());
}

void TagOffload::onTaken(OffloadedTag& offloaded) {
  auto& receive = static_cast<Receive&>(offloaded);
  if (std::exchange(receive.place, Receive::Place::Taken) == Receive::Place::Taken) return;
  receive.leaveMatcher();
  taken_.pushBack(receive);
}

bool TagOffload::deliver(Arrival& arrival, Peer& from, const QueueKey& envelope) {
  if (TagMatch* match = std::exchange(arriving, nullptr); match != nullptr && match->tag == envelope.tag) {
    deliverMatched(*match, arrival, from, envelope);
    return true;
  }
  while (auto* receive = static_cast<Receive*>(matcher_.findReceive(envelope))) {
    if (receive->place == Receive::Place::Device && !takeBack(*receive)) continue;
    noteOvertaking(envelope.tag, receive->order);
    receive->settle();
    receive->match(from, envelope.tag, Payload::of(arrival));
    return true;
  }
  noteOvertaking(envelope.tag, UINT64_MAX);
  return false;
}

void TagOffload::deliverMatched(TagMatch& match, Arrival& arrival, Peer& from, const QueueKey& envelope) {
  match.accepted = true;
  if (match.receive == nullptr) return;
  const Rc receive(static_cast<Receive*>(match.receive));
  noteOvertaking(envelope.tag, receive->order);
  // Only one that had been lost can be older. It can no longer get its message in order.
  for (Receive* older; (older = static_cast<Receive*>(matcher_.findReceive(envelope))) != nullptr &&
                       older->order < receive->order;) {
    Rc(older)->cancel(lostError(), Urgency::Now);
  }
  receive->settle();
  if (match.placed) {
    receive->setValue(TagInfo{envelope.tag, arrival.payloadBytes, from.endpoint()});
    return receive->finish();
  }
  receive->match(from, envelope.tag, Payload::of(arrival));
  if (!receive->cancelled && !receive->done())
    receive->cancel(Error(receive->cancelled.error()), Urgency::Agreed);
}

void TagOffload::noteOvertaking(uint64_t tag, uint64_t order) {
  for (Receive& receive : taken_) receive.overtaken |= receive.pattern.tag == tag && receive.order < order;
}

// Software would not have matched the message, so the receive waits on, where that keeps the order.
void TagOffload::onLost(OffloadedTag& offloaded, bool fetched) {
  auto& receive = static_cast<Receive&>(offloaded);
  if (!receive.cancelled) return receive.fail(Error(receive.cancelled.error()));
  if (fetched || receive.overtaken) return receive.fail(lostError());
  receive.Listed<TakenTag>::unlink();
  receive.place = Receive::Place::Software;
  receive.list.reset();
  receive.returnToMatcher();
  takeBackAll([&](const Receive& other) { return other.pattern.tag == receive.pattern.tag; });
  core_.loop().atTurnEnd(fillJob_);
}

std::unique_ptr<TagFraming> TagOffload::makeFraming() { return std::make_unique<MessageFraming>(); }

void TagOffload::onLinkOpened(std::shared_ptr<TagList> list) {
  open_.push_back(std::move(list));
  if (!listHasLinks_) chooseList();
}

void TagOffload::onLinkClosed(const TagList& list) {
  open_.erase(std::ranges::find(open_, &list, &std::shared_ptr<TagList>::get));
  listHasLinks_ = std::ranges::count(open_, list_) > 0;
  if (!listHasLinks_ && !open_.empty()) chooseList();
}

// Two devices would not see each other's older receives.
void TagOffload::chooseList() {
  takeBackAll([&](const Receive& receive) { return receive.list != open_.front(); });
  list_ = open_.front();
  listHasLinks_ = true;
  onListRoom();
}

void TagOffload::onListRoom() {
  listIsFull_ = false;
  core_.loop().atTurnEnd(fillJob_);
}

}  // namespace errand::detail
