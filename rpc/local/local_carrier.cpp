#include <errand/rpc/local/local_carrier.h>

#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/client/stream.h>
#include <errand/rpc/local/local_message.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

// No session has this number.
constexpr uint64_t kLocalConnection = UINT64_MAX;

class LocalStreamEnd final : public Counted {
 public:
  LocalStreamEnd(Caller& caller, uint64_t stream) : caller_(&caller), stream_(stream) {}
  ~LocalStreamEnd() override { caller_->streams().end(stream_); }

 private:
  const Rc<Caller> caller_;
  const uint64_t stream_;
};

/// What a connection would leave of an error, so that a caller need not know where its actor is.
Error asRemoteError(const Error& error) {
  const std::string_view text = std::string_view(error.message()).substr(0, wire::kMaxErrorTextBytes);
  return Error(error.code(), printable(text)).withApplicationCode(error.applicationCode(), error.details());
}

std::shared_ptr<const PeerIdentity> ownIdentity() {
  auto identity = std::make_shared<PeerIdentity>();
  identity->proof = PeerIdentity::Proof::SameNode;
  return identity;
}

}  // namespace

class LocalCarrier::LocalResponder final : public Responder {
 public:
  LocalResponder(LocalCarrier& carrier, const Target& target)
      : Responder(carrier, {target.name, target.actor, target.token}) {}
  void reply(IncomingCall& call, Bytes small) override {
    static_cast<LocalCarrier&>(caller()).reply(call, small);
  }
};

class LocalCarrier::LocalChannel final : public Channel {
 public:
  LocalChannel(LocalCarrier& carrier, Target target, ChannelTable& table)
      : Channel(carrier.node(), std::move(target), &table), carrier_(&carrier) {
    const Options& options = node().loop().options();
    open(carrier, 0, options.windowCalls, options.windowBytes);
  }

  Responder& responder() {
    if (!responder_) responder_ = Rc<Responder>(new LocalResponder(*carrier_, target()));
    return *responder_;
  }

  std::string where() const override { return carrier_->name(); }
  Path path() const override { return {target().incarnation, kLocalConnection}; }
  std::optional<ConnectionInfo> connection() const override {
    if (!carrier_->open_) return std::nullopt;
    return ConnectionInfo{carrier_->name(), "local", "", *carrier_->identity_};
  }
  Target targetForOthers() const override {
    Target told = target();
    told.addresses = carrier_->directory().addresses();
    return told;
  }
  bool leadsToOwnedActorHere() const override {
    const ActorCell* cell = carrier_->directory().findOwn(target());
    return cell != nullptr && cell->owned();
  }
  Status connect() override { return {}; }

  void submit(OutgoingCall& call) override {
    // Whether an actor waits for a call to itself, and so is deadlocked, shows only once it has suspended.
    if (!reopen_.linked() && node().currentScope() != nullptr && isSenderTheTarget()) {
      shutGate();
      node().loop().post(reopen_);
    }
    Channel::submit(call);
  }

 private:
  void tryOpen() override {}
  void reopen() { openGate({}); }
  bool isSenderTheTarget() const {
    const Directory& directory = carrier_->directory();
    ActorCell* cell = target().name.empty() ? directory.findOwn(target()) : directory.find(target().name);
    return cell != nullptr && &cell->scope() == node().currentScope();
  }

  Calling<Job, LocalChannel, &LocalChannel::reopen> reopen_{*this};
  const Rc<LocalCarrier> carrier_;
  Rc<Responder> responder_;  // From its first call.
};

LocalCarrier::LocalCarrier(Directory& directory)
    : LocalBudget{{directory.node().loop(), UINT64_MAX}},
      Caller(directory, unlimited),
      identity_(ownIdentity()) {}

LocalCarrier::~LocalCarrier() = default;

Channel& LocalCarrier::makeChannel(Target target, ChannelTable& table) {
  return *new LocalChannel(*this, std::move(target), table);
}

void LocalCarrier::start(Channel& channel, OutgoingCall& call) {
  if (!open_) return call.failAttempt(open_.error());
  if (calls_.full())
    return call.failAttempt(Error(ErrorCode::Overloaded, "this node has run out of call ids"));
  const bool oneWay = call.kind() == CallKind::OneWay;
  // Its bulk fields wait in the mailbox, after their sender has moved on.
  const uint64_t heldBytes = call.sizeBytes() + (oneWay ? call.params().attachedBytes() : 0);
  auto& slot = calls_.add();
  const uint32_t id = slot.id;
  const Rc<IncomingCall> served =
      IncomingCall::make(static_cast<LocalChannel&>(channel).responder(),
                         {call.method().interfaceId, id, call.method().index, call.kind(), heldBytes,
                          std::max(call.timeAtActor(), Duration(1))});
  static_cast<Slot&>(slot) = {oneWay ? nullptr : &call, served.get(), Rc(&channel), call.sizeBytes()};

  if (Status status = admit(call, *served); !status) {
    slot.channel.reset();
    calls_.remove(slot);
    node().events().onRefused(name_, channel.target().name, status.error());
    return call.failAttempt(status.error());
  }
  channel.onStarted(call.sizeBytes(), call.isMonitor());
  call.onStarted(*this, id);
  call.onParamsTaken();
  if (oneWay) call.onReply(Bytes());
}

Status LocalCarrier::admit(OutgoingCall& made, IncomingCall& served) try {
  if (!made.isBare()) passOnFields(made, served);
  const Bytes small = made.smallParams();
  const uint64_t limit = node().loop().options().maxMessageBytes;
  if (made.sizeBytes() > limit) return tooLarge(made.sizeBytes(), "maxMessageBytes", limit);
  if (!small.empty() && ReceivedMessage::isSmall(small.size())) return served.admit(small);
  LocalMessage params(node().loop(), made.params(), &made);
  if (Status status = params.check(); !status) return status;
  return served.admit(params);
} catch (const std::bad_alloc&) {
  return served.state() == IncomingCall::State::New ? Status(currentExceptionAsError()) : Status();
}

void LocalCarrier::passOnFields(OutgoingCall& made, IncomingCall& served) {
  MetadataAccess::decode(MetadataAccess::encoded(made.metadata()), served.metadata());
  std::byte chain[wire::kMaxChainBytes];
  ByteWriter out(chain);
  made.writeChain(out);
  if (out.at() != chain) served.setChain({chain, out.at()});
  if (const auto place = made.streamPlace()) {
    Stream& stream = *made.reference().stream();
    served.setStreamPlace(*place, stream.hasReached(place->number));
    if (stream.connection() != kLocalConnection)
      stream.moveTo(kLocalConnection, Rc<Counted>(new LocalStreamEnd(*this, stream.id())));
  }
}

Delivery LocalCarrier::cancel(OutgoingCall& call) {
  auto* slot = calls_.find(call.id());
  if (slot != nullptr && slot->made == &call) {
    slot->made = nullptr;
    slot->served->interrupt(Error(ErrorCode::Cancelled, "the caller cancelled it"));
  }
  return Delivery::Delivered;
}

void LocalCarrier::watchDelivery(OutgoingCall& call) { call.onDelivered(); }

void LocalCarrier::reply(IncomingCall& served, Bytes small) {
  auto& slot = *calls_.find(served.id());
  OutgoingCall* const made = slot.made;
  const Rc<Channel> channel = std::move(slot.channel);
  channel->onAnswered(slot.sizeBytes, served.isMonitor());
  calls_.remove(slot);
  if (made == nullptr) return;

  const Rc<OutgoingCall> call(made);
  MetadataAccess::decode(MetadataAccess::encoded(served.replyMetadata()), call->replyMetadata());
  if (const Error* error = served.error())
    return call->onErrorReply(asRemoteError(*error), !served.turnedAway());
  const bool fits = small.size() <= node().loop().options().maxMessageBytes;
  if (served.sealedResults() == nullptr || (!small.empty() && fits && ReceivedMessage::isSmall(small.size())))
    return call->onReply(small);
  LocalMessage results(node().loop(), *served.sealedResults(), nullptr);
  if (const Status status = results.check(); !status) {
    served.fail(status.error().withContext("its results"));
    return call->onErrorReply(*served.error(), true);
  }
  call->onReply(results);
}

void LocalCarrier::close(const Error& why) {
  if (!open_) return;
  open_ = why;
  calls_.forEach([&](Slot& slot) {
    const Rc<IncomingCall> served(slot.served);
    if (OutgoingCall* made = std::exchange(slot.made, nullptr)) made->failAttempt(why, Delivery::Delivered);
    served->onCallerGone(why);
  });
}

}  // namespace errand::detail
