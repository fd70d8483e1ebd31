#include <errand/transport/rdma/rails.h>

#include <errand/transport/base/text.h>

#include <algorithm>
#include <cstring>

namespace errand::detail {
namespace {

// While large transfers flow, ports that have come up are noticed this soon.
constexpr Duration kReviewInterval = std::chrono::seconds(1);
constexpr Duration kLookUpInterval = std::chrono::milliseconds(2);
constexpr size_t kChoiceBytes = 2 * sizeof(PortInfo) + 8;

}  // namespace

class Rails::Rail final : SendQueue::Owner, Immovable {
 public:
  enum class State : uint8_t { Closed, Opened, LookingUp, Connected, Ready };

  Rail(Rails& rails, uint8_t number) : number(number), operations(rails.loop_), rails_(rails) {}

  const Path& path() const { return trial_->path(); }
  SendQueue* sendQueue() const { return sendQueue_.get(); }
  bool readable() const { return state >= State::Connected && sendQueue_->status(); }

  Status open(const Path& path) {
    auto context = rails_.cards_.contextFor(path.route.device);
    if (!context) return context.error();
    if (!(*context)->hasRoomForRail())
      return Error(ErrorCode::Overloaded, "its queues are kept for connections");
    auto sendQueue = (*context)->createSendQueue(path.route);
    if (!sendQueue) return sendQueue.error();
    context_ = *std::move(context);
    sendQueue_ = *std::move(sendQueue);
    sendQueue_->setOwner(*this);
    sendQueue_->markAsRail();
    trial_.emplace(*sendQueue_, path, rails_.dialling_ ? &rails_.cards_.failures() : nullptr);
    operations.open(path.route.maxMessageBytes, 0);
    state = State::Opened;
    return {};
  }

  void connectTo(Bytes address) {
    peerAddress_.assign(address.begin(), address.end());
    state = State::LookingUp;
    tryConnecting();
  }

  void tryConnecting() {
    if (!trial_->readyToConnect(peerAddress_)) return rails_.loop_.startTimer(rails_, kLookUpInterval);
    if (const Status status = trial_->connect(peerAddress_); !status) return fail(status.error());
    state = State::Connected;
    if (rails_.dialling_) return sendProbe();
    send(Kind::Opened, sendQueue_->queuePair().address());
  }

  void send(Kind kind, Bytes first = {}, Bytes second = {}) {
    unsent = frameOf({kind, number, generation}, first, second);
    rails_.messages_.wake();
  }

  /// Tells the peer too.
  void fail(const Error& error) {
    drop(error);
    send(Kind::Down);
  }

  void drop(const Error& error) {
    if (state == State::Closed) return;
    Loop& loop = rails_.loop_;
    loop.log(LogLevel::Info, concat("dropping the rail ", path().name(), ": ", error.message()));
    if (state == State::Ready) {
      ++loop.counters().rdmaRailsLost;
    } else if (!trial_->blame(error)) {
      rails_.postpone(path());
    }
    close();
    operations.failAll(Error(ErrorCode::Stale, concat("its rail failed: ", error.message())));
    rails_.messages_.wake();
  }

  /// When this returns, neither card touches memory for this rail.
  void close() {
    if (std::exchange(state, State::Closed) == State::Closed) return;
    trial_.reset();
    probeDue_ = false;
    sendQueue_->fail(Error(ErrorCode::Disconnected, "the rail was closed"));
    rails_.grants_.endOn(number);
    sendQueue_->disown(nullptr, Duration::zero());
    std::exchange(context_, nullptr)->inherit(std::move(sendQueue_), {}, false);
  }

  const uint8_t number;
  uint16_t generation = 0;
  State state = State::Closed;
  RemoteOperations operations;
  /// Only the last frame about a rail matters.
  ByteVector unsent;

 private:
  // The listener answers the dialler's, and each side then knows that both are connected.
  void sendProbe() {
    Slot* slot = sendQueue_->takeSlot();
    probeDue_ = slot == nullptr;
    if (probeDue_) return;
    const auto sizeBytes = static_cast<uint32_t>(path().route.address.mtuBytes());
    std::memset(slot->data, 0, sizeBytes);
    sendQueue_->push({.work = {.first = {slot->data, sizeBytes, slot->localKey}}, .slot = slot});
    sendQueue_->post();
  }

  void onPacket(Bytes) override {
    if (state != State::Connected)
      return sendQueue_->fail(Error(ErrorCode::Protocol, "the peer sent a packet on a rail"));
    state = State::Ready;
    trial_->end();
    ++rails_.loop_.counters().rdmaRailsOpened;
    if (!rails_.dialling_) sendProbe();
  }

  void service() override {
    if (!sendQueue_->status()) return fail(Error(sendQueue_->status().error()));
    if (state < State::Connected) return;
    if (probeDue_) sendProbe();
    operations.issue(*sendQueue_);
    sendQueue_->post();
    if (operations.hasFinished(sendQueue_.get())) rails_.messages_.wake();
  }

  Rails& rails_;
  std::shared_ptr<DeviceContext> context_;
  std::unique_ptr<SendQueue> sendQueue_;
  std::optional<PathTrial> trial_;
  ByteVector peerAddress_;
  bool probeDue_ = false;
};

// A card that matches tags fetches a rendezvous through the queue pair that it came on.
Rails::Rails(Cards& cards, const LinkRequest& request, const Path& first, SendQueue& messages, Grants& grants)
    : cards_(cards),
      loop_(messages.context().loop()),
      local_(request.local),
      dialling_(request.dialling),
      mostRails_(messages.context().tagUser() != nullptr ? 1 : loop_.options().rdmaRails),
      first_(first),
      messages_(messages),
      grants_(grants) {}

Rails::~Rails() { close(); }

void Rails::close() {
  stop();
  for (const auto& rail : rails_) {
    rail->close();
    rail->operations.forget(nullptr);
    rail->unsent.clear();
  }
  portsDue_ = false;
}

size_t Rails::ready() const {
  return 1 +
         std::ranges::count_if(rails_, [](const auto& rail) { return rail->state == Rail::State::Ready; });
}

Rails::Rail& Rails::railAt(uint8_t number) {
  while (rails_.size() < number) rails_.push_back(std::make_unique<Rail>(*this, rails_.size() + 1));
  return *rails_[number - 1];
}

void Rails::reviewIfDue() {
  const TimePoint now = loop_.recentTime();
  if (now < reviewAt_ || ready() == mostRails_) return;
  reviewAt_ = now + std::min<Duration>(kReviewInterval, loop_.options().rdmaRetryTime);
  portsDue_ = true;
  messages_.wake();
}

std::span<const RailView> Rails::choose(const Exposure& exposure) {
  size_t totalBytes = 0;
  for (const Bytes piece : exposure.pieces) totalBytes += piece.size();
  if (totalBytes >= Grants::kMinStripedBytes || exposure.device != nullptr) reviewIfDue();

  const auto works = [](const auto& rail) { return rail->state == Rail::State::Ready && rail->readable(); };
  // Rails on one pair of ports share its rate.
  const auto rateOf = [&](const Path& path) {
    const auto others = std::ranges::count_if(
        rails_, [&](const auto& rail) { return works(rail) && rail->path().hasPortsOf(path); });
    return std::max<uint32_t>(1, path.gigabits() / (others + (first_.hasPortsOf(path) ? 1 : 0)));
  };
  views_.assign(1, {&messages_, 0, 0, rateOf(first_)});
  for (const auto& rail : rails_) {
    if (works(rail))
      views_.push_back({rail->sendQueue(), rail->number, rail->generation, rateOf(rail->path())});
  }
  if (exposure.device == nullptr || views_.size() == 1) return views_;

  // Reads from a device are slow, or fail, across the bus's root.
  const std::string place = exposure.device->busAddress();
  if (place.empty()) return views_;
  const auto closeness = [&](const RailView& view) {
    return view.sendQueue->context().device().closenessTo(place);
  };
  const size_t closest = closeness(*std::ranges::max_element(views_, {}, closeness));
  std::erase_if(views_, [&](const RailView& view) { return closeness(view) < closest; });
  return views_;
}

bool Rails::tryRead(const RemoteOperations::Operation& operation) {
  if (operation.key.rail > rails_.size()) return false;
  Rail& rail = railAt(operation.key.rail);
  if (rail.generation != operation.key.generation || !rail.readable()) return false;
  rail.operations.add(operation);
  rail.sendQueue()->wake();
  return true;
}

bool Rails::finishOne(RemoteOperations& first) {
  Rail* oldest = nullptr;
  uint64_t ticket = RemoteOperations::kNoTicket;
  for (const auto& rail : rails_) {
    if (const uint64_t own = rail->operations.oldestTicket(); own < ticket) {
      ticket = own;
      oldest = rail.get();
    }
  }
  if (first.finishOne(&messages_, ticket)) return true;
  if (oldest == nullptr || first.oldestTicket() < ticket) return false;
  // Work that has failed is retired too. Such a rail is about to be dropped.
  return (oldest->sendQueue() == nullptr || oldest->sendQueue()->status()) &&
         oldest->operations.finishOne(oldest->sendQueue());
}

void Rails::abandon(const Completion& completion, TimePoint deadline) {
  for (const auto& rail : rails_) {
    rail->operations.forget(&completion);
    if (rail->sendQueue() == nullptr) continue;
    rail->sendQueue()->disown(&completion, deadline - loop_.now());
    rail->sendQueue()->wake();
  }
}

ByteVector Rails::frameOf(Head head, Bytes first, Bytes second) {
  ByteVector frame;
  for (const Bytes part : {bytesOf(head), first, second}) append(frame, part);
  return frame;
}

void Rails::sendFrames(Link& link) {
  for (const auto& rail : rails_) {
    if (!rail->unsent.empty() && link.send(kTag, rail->unsent)) rail->unsent.clear();
  }
  if (!portsDue_) return;
  ByteVector ports;
  if (!dialling_) {
    if (const auto routes = cards_.routes(local_)) ports = PortInfo::encode(*routes);
  }
  portsDue_ = !link.send(
      kTag, frameOf({dialling_ ? Kind::AskPorts : Kind::Ports, static_cast<uint8_t>(mostRails_), 0}, ports));
}

void Rails::postpone(const Path& path) {
  const TimePoint now = loop_.now();
  postponed_.note(path, {after(now, loop_.options().rdmaRetryTime), 0, {}}, now);
}

void Rails::openMore(Bytes peerPorts, size_t peerMostRails) {
  const size_t most = std::min(mostRails_, peerMostRails);
  if (most <= ready()) return;
  auto ranked = cards_.paths(local_, peerPorts);
  if (!ranked) return;
  std::erase_if(*ranked, [&](const Path& path) { return postponed_.find(path, loop_.now()) != nullptr; });
  std::vector<Path> inUse{first_};
  for (const auto& rail : rails_) {
    if (rail->state != Rail::State::Closed) inUse.push_back(rail->path());
  }
  uint8_t number = 1;
  for (const Path& path : chooseRails(*ranked, std::move(inUse), most)) {
    while (railAt(number).state != Rail::State::Closed) ++number;
    Rail& rail = railAt(number);
    if (const Status status = rail.open(path); !status) {
      loop_.log(LogLevel::Info, concat("not opening the rail ", path.name(), ": ", status.error().message()));
      postpone(path);
      continue;
    }
    ++rail.generation;
    rail.send(Kind::Open, path.encode(), rail.sendQueue()->queuePair().address());
  }
}

void Rails::accept(Rail& rail, Bytes body) {
  const auto routes = cards_.routes(local_);
  const auto path = routes ? Path::decode(body, *routes) : Result<Path>(routes.error());
  if (path && rail.open(*path)) return rail.connectTo(body.subspan(kChoiceBytes));
  rail.send(Kind::Down);
}

bool Rails::onFrame(Bytes frame) {
  ByteReader reader(frame);
  const auto head = reader.read<Head>();
  if (!reader.ok()) return false;
  if (head.kind == Kind::AskPorts && !dialling_) {
    portsDue_ = true;
    messages_.wake();
    return true;
  }
  if (head.kind == Kind::Ports && dialling_) {
    openMore(reader.rest(), head.rail);
    return true;
  }
  if (head.rail == 0 || head.rail >= mostRails_) return false;
  Rail& rail = railAt(head.rail);
  if (head.kind == Kind::Open && !dialling_) {
    rail.drop(Error(ErrorCode::Failed, "the peer opened another in its place"));
    rail.generation = head.generation;
    accept(rail, reader.rest());
    return true;
  }
  // These two may be about an earlier opening.
  const bool current = head.generation == rail.generation;
  if (head.kind == Kind::Opened && dialling_) {
    if (current && rail.state == Rail::State::Opened) rail.connectTo(reader.rest());
    return true;
  }
  if (head.kind == Kind::Down && current) rail.drop(Error(ErrorCode::Failed, "the peer gave it up"));
  return head.kind == Kind::Down;
}

void Rails::run() {
  for (const auto& rail : rails_) {
    if (rail->state == Rail::State::LookingUp) rail->tryConnecting();
  }
}

}  // namespace errand::detail
