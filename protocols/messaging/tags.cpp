#include <errand/protocols/messaging/tags.h>

#include <errand/protocols/messaging/message_access.h>
#include <errand/protocols/messaging/tag_offload.h>
#include <errand/protocols/messaging/worker_core.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

TagPattern patternOf(const TagFilter& filter) {
  return {filter.tag, filter.mask, filter.from ? Peer::of(filter.from).id() : kAnySource};
}

}  // namespace

Error TagReceive::named(const TagPattern& pattern, const Peer* from, const Error& error) {
  return error.withContext(
      concat("receive of tag 0x", formatHex(pattern.tag), from != nullptr ? " from " + from->name() : ""));
}

void TagReceive::match(Peer& from, uint64_t tag, Payload payload) {
  if (matcher_ != nullptr) std::exchange(matcher_, nullptr)->remove(*this);
  value.emplace(TagInfo{tag, payload.size(), from.endpoint()});
  landing.start(from, std::move(payload));
}

void TagReceive::cancel(const Error& why, Urgency urgency) {
  if (matcher_ != nullptr) {
    std::exchange(matcher_, nullptr)->remove(*this);
    return finish(named(pattern, from_, why));
  }
  // A mere request to cancel must not lose the message that it has.
  if (urgency == Urgency::Now || why.code() != ErrorCode::Cancelled) landing.cancel(why, urgency);
}

Tags::Tags(WorkerCore& core)
    : core_(core), matcher_(core.loop().blocks(), core.loop().environment().random()) {
  core.engine().setHandler(wire::kTagged, this);
  if (core.loop().options().tagOffload) offload_ = std::make_unique<TagOffload>(core, matcher_);
}

Tags::~Tags() = default;

void Tags::onMessage(Arrival& arrival) {
  if (arrival.header.size() != sizeof(uint64_t)) [[unlikely]]
    return arrival.refuse(Error(ErrorCode::Protocol, "the tag is malformed"));
  if (!arrival.connection.trust()) [[unlikely]]
    return arrival.refuse(arrival.connection.trust().error());
  Peer& from = Peer::of(arrival.connection);
  const QueueKey envelope{ByteReader(arrival.header).read<uint64_t>(), from.id()};
  if (offload_) [[unlikely]] {
    if (offload_->deliver(arrival, from, envelope)) return;
  } else if (PostedTag* receive = matcher_.findReceive(envelope)) {
    static_cast<TagReceive*>(receive)->match(from, envelope.tag, Payload::of(arrival));
    return arrival.connection.expectToSend();
  }
  Kept* kept = Kept::make(from, &arrival, {}).release();
  from.retain();
  kept->envelope = envelope;
  kept->setQueue(this);
  matcher_.add(*kept);
}

Kept* Tags::find(const TagFilter& filter) const {
  if (filter.from && &Peer::of(filter.from).core() != &core_) [[unlikely]]
    raiseMisuse("the filter's endpoint belongs to another worker");
  return core_.inForkedChild() ? nullptr : static_cast<Kept*>(matcher_.findMessage(patternOf(filter)));
}

Tags::Taken Tags::take(Kept& kept) {
  matcher_.remove(kept);
  kept.setQueue(nullptr);
  Taken taken{Rc(&kept.peer()), Kept::Owner(&kept)};
  kept.peer().release();
  return taken;
}

void Tags::discard(Kept& kept) { take(kept); }

void Tags::clear() {
  while (UnexpectedTag* message = matcher_.findMessage({.mask = 0})) discard(static_cast<Kept&>(*message));
}

Status Tags::checkCanWait(const Peer* from) const {
  if (core_.inForkedChild()) return WorkerCore::forkedChildError();
  if (core_.ending()) return WorkerCore::destroyedError();
  if (from != nullptr && !from->connection().status()) return from->whyNotSend();
  return core_.checkRoomToWait(matcher_.receives());
}

Rc<TagReceive> Tags::post(const TagPattern& pattern, const Peer* from, const Destination& into,
                          const ReceiveOptions& options) {
  if (offload_) [[unlikely]]
    return offload_->post(pattern, from, into, options);
  auto flight = makeFlight<TagReceive>(core_, into, options);
  flight->post(matcher_, pattern, from);
  return flight;
}

Future<TagInfo> Tags::receive(const TagFilter& filter, const Destination& into,
                              const ReceiveOptions& options) {
  if (Kept* found = find(filter)) {
    const auto [from, kept] = take(*found);
    Payload payload = kept->take();
    if (payload.landsAtOnce(into, options)) {
      copyBytes(into.bytes().data(), payload.whole);
      return {core_, TagInfo{kept->envelope.tag, payload.size(), from->endpoint()}};
    }
    const auto flight = makeFlight<TagReceive>(core_, into, options);
    flight->match(*from, kept->envelope.tag, std::move(payload));
    return Future<TagInfo>(*flight);
  }

  Peer* from = filter.from ? &Peer::of(filter.from) : nullptr;
  if (Status status = checkCanWait(from); !status) [[unlikely]]
    return failedFuture<TagInfo>(core_, TagReceive::named(patternOf(filter), from, status.error()));
  const auto flight = post(patternOf(filter), from, into, options);
  if (from == nullptr) {
    core_.track(*flight);
  } else {
    from->track(*flight);
    from->connection().watchPeer();
  }
  return Future<TagInfo>(*flight);
}

std::optional<TagInfo> Tags::probe(const TagFilter& filter) const {
  const Kept* kept = find(filter);
  if (kept == nullptr) return std::nullopt;
  return TagInfo{kept->envelope.tag, kept->size(), kept->peer().endpoint()};
}

std::optional<Message> Tags::claim(const TagFilter& filter) {
  Kept* kept = find(filter);
  if (kept == nullptr) return std::nullopt;
  Taken taken = take(*kept);
  return MessageAccess::of(std::move(taken.kept));
}

}  // namespace errand::detail
