#include <errand/transport/rdma/device_context.h>

#include <errand/transport/base/text.h>

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace errand::detail {
namespace {

constexpr uint64_t kMinReceiveBuffers = 32;
constexpr uint32_t kMaxSendCompletions = 32767;
// A DC packet names its link in 16 bits.
constexpr uint32_t kMaxLinksIfShared = 65535;
// A device flushes a queue or changes a key without any peer's help, so only a broken one takes this long.
constexpr Duration kLocalPatience = std::chrono::seconds(1);
constexpr Duration kMaxLingerAtShutDown = std::chrono::milliseconds(500);

// Receive buffers get up to half of the budget and send buffers an eighth, which leaves room for transfers.
uint64_t receiveBuffersWithin(const PinBudget& budget) { return budget.limitBytes() / 2 / Slot::kBytes; }

bool hasSharedReceiveQueue(const Device& device) {
  return device.attributes.max_srq > 0 &&
         device.attributes.max_srq_wr >= static_cast<int>(kMinReceiveBuffers);
}

ReceivePool::Mode receiveModeOf(const Device& device, const DataPathKind& kind) {
  if (!hasSharedReceiveQueue(device)) return ReceivePool::Mode::PerLink;
  return kind.sharesQueuePairs ? ReceivePool::Mode::Oversubscribed : ReceivePool::Mode::Shared;
}

uint32_t receiveCapacityOf(const Device& device, const PinBudget& budget, const Options& options) {
  const ibv_device_attr& limits = device.attributes;
  const uint64_t deviceLimit =
      hasSharedReceiveQueue(device) ? std::min(limits.max_srq_wr, limits.max_cqe) : limits.max_cqe;
  const uint64_t most = std::min({options.rdmaReceiveBuffers, receiveBuffersWithin(budget), deviceLimit});
  return most - most % SlotPool::kSlabSlots;
}

}  // namespace

Status DeviceContext::checkBudget(const PinBudget& budget) {
  if (receiveBuffersWithin(budget) >= kMinReceiveBuffers) return {};
  return Error(ErrorCode::Overloaded,
               concat("it must pin ", formatBytes(2 * kMinReceiveBuffers * Slot::kBytes), ", which exceeds ",
                      budget.description()));
}

Result<std::shared_ptr<DeviceContext>> DeviceContext::create(Loop& loop, Poller& poller, PinBudget& budget,
                                                             std::shared_ptr<Device> device,
                                                             const DataPathKind& kind, TagUser* tagUser) {
  if (receiveCapacityOf(*device, budget, loop.options()) < kMinReceiveBuffers ||
      device->attributes.max_cqe < static_cast<int>(2 * kSharedEntries)) {
    return Error(ErrorCode::Unimplemented, "its queues are too small");
  }
  Owned<ibv_pd> domain(ibv_alloc_pd(device->context.get()));
  if (!domain) return systemError("ibv_alloc_pd", errno);
  auto context =
      std::make_shared<DeviceContext>(loop, poller, budget, std::move(device), std::move(domain), kind);
  context->tagUser_ = tagUser;
  if (Status status = context->start(kind); !status) return status.error();
  return context;
}

DeviceContext::DeviceContext(Loop& loop, Poller& poller, PinBudget& budget, std::shared_ptr<Device> device,
                             Owned<ibv_pd> domain, const DataPathKind& kind)
    : loop_(loop),
      poller_(poller),
      budget_(budget),
      device_(std::move(device)),
      receiveCapacity_(receiveCapacityOf(*device_, budget, loop.options())),
      sharedSlots_(std::clamp<uint64_t>(budget.limitBytes() / 8 / Slot::kBytes, 8, 256)),
      memory_(loop, budget, std::move(domain),
              (device_->attributes.device_cap_flags & IBV_DEVICE_MEM_WINDOW) != 0),
      sendSlots_(memory_),
      receives_(memory_, receiveCapacity_, receiveModeOf(*device_, kind)),
      maxSendQueues_(sharesQueuePairs()
                         ? kMaxLinksIfShared
                         : std::min(receives_.maxLinks(),
                                    (std::min<uint32_t>(device_->attributes.max_cqe, kMaxSendCompletions) -
                                     kSharedEntries - kPathEntries) /
                                        kEntriesPerSendQueue)) {}

DeviceContext::~DeviceContext() {
  device_->listener = nullptr;
  lingering_.clear();
}

Status DeviceContext::start(const DataPathKind& kind) {
  ibv_context* verbs = device_->context.get();
  channel_ = createWithDescriptors<ibv_comp_channel>([&] { return ibv_create_comp_channel(verbs); });
  if (!channel_) return systemError("ibv_create_comp_channel", errno);
  auto path = kind.create(*this);
  if (!path) return path.error();
  path_ = *std::move(path);
  receives_.attach(*path_);
  Status status = makeNonBlocking(channel_->fd);

  if (status) status = completionWatch_.watch(poller_, channel_->fd, EPOLLIN);
  device_->listener = this;
  return status;
}

Result<std::unique_ptr<SendQueue>> DeviceContext::createSendQueue(const Route& route) {
  // Each send queue may keep one slot while it waits for credit. The rest come back without any peer's CPU.
  Status status =
      sendQueueCount_ < maxSendQueues_
          ? sendSlots_.growTo(std::min(sendQueueCount_, receives_.maxLinks()) + 1 +
                              std::min<size_t>(sharedSlots_, 8))
          : Error(ErrorCode::Overloaded, concat("its queues are full with ", sendQueueCount_, " links"));
  if (status) status = receives_.join();
  if (!status) {
    return status.error().withContext(concat("with rdmaReceiveBuffers at ",
                                             loop_.options().rdmaReceiveBuffers, " and pinning under ",
                                             budget_.description()));
  }
  auto sendQueue = std::make_unique<SendQueue>(*this);
  if (status = sendQueue->open(route); !status) return status.error();
  return sendQueue;
}

void DeviceContext::add(SendQueue& sendQueue) {
  sendQueues_.pushBack(sendQueue);
  ++sendQueueCount_;
  disarm();
}

void DeviceContext::remove(SendQueue& sendQueue) {
  sendQueue.Listed<SendQueue>::unlink();
  if (--sendQueueCount_ == 0 && std::exchange(armed_, false)) loop_.countLinksOnDescriptors(-1);
}

void DeviceContext::inherit(std::unique_ptr<SendQueue> sendQueue,
                            LingeringQueuePair::ControlSocket controlSocket, bool linger) {
  lingering_.emplace_back(*this, std::move(sendQueue), std::move(controlSocket)).start(linger);
}

void DeviceContext::forget(const LingeringQueuePair& lingering) {
  lingering_.erase(std::ranges::find_if(lingering_, [&](const auto& other) { return &other == &lingering; }));
}

void DeviceContext::finishLingering() {
  waitUntil(std::min<Duration>(loop_.options().graceTime, kMaxLingerAtShutDown), [&] {
    bool lingering = false;
    for (LingeringQueuePair& closed : lingering_) lingering |= closed.stillLingers();
    return !lingering;
  });
  for (LingeringQueuePair& lingering : lingering_) lingering.stopLingering();
}

bool DeviceContext::waitUntil(Duration patience, const std::function<bool()>& done) {
  constexpr Duration kSpinTime = std::chrono::microseconds(100);
  if (done()) return true;
  for (const TimePoint start = loop_.now();;) {
    const Duration waited = loop_.now() - start;
    path_->pollSends();
    if (done()) return true;
    if (waited >= patience || device_->broken) return false;
    if (waited >= kSpinTime) usleep(50);
  }
}

Duration DeviceContext::localPatience() {
  return loop_.now() < unresponsiveUntil_ ? Duration::zero() : kLocalPatience;
}

void DeviceContext::onUnresponsive() {
  if (localPatience() != Duration::zero()) unresponsiveUntil_ = loop_.now() + 10 * kLocalPatience;
}

int DeviceContext::completionVector() const {
  return std::max(sched_getcpu(), 0) % std::max(device_->context->num_comp_vectors, 1);
}

// Among very many links, only those that wait for credit get a slot of their own.
bool DeviceContext::tryGrowSlots() {
  const uint32_t own = std::min(sendQueueCount_, receives_.maxLinks() + stalled_);
  return sendSlots_.size() < own + sharedSlots_ && sendSlots_.growTo(sendSlots_.size() + 1);
}

void DeviceContext::countStalled(int change) {
  stalled_ += change;
  if (change > 0 && !starved_.empty() && sendSlots_.free().empty() && tryGrowSlots()) disarm();
}

Slot* DeviceContext::takeSlot(SendQueue& sendQueue) {
  if (Slot* slot = sendSlots_.take()) [[likely]]
    return slot;
  if (tryGrowSlots()) return sendSlots_.take();
  if (!sendQueue.Listed<StarvedTag>::linked()) starved_.pushBack(sendQueue);
  return nullptr;
}

void DeviceContext::giveBack(Slot* slot) {
  sendSlots_.giveBack(slot);
  if (!starved_.empty()) [[unlikely]]
    disarm();
}

void DeviceContext::markDue(SendQueue& sendQueue) {
  if (!sendQueue.Listed<DueTag>::linked()) due_.pushBack(sendQueue);
  disarm();
}

void DeviceContext::onPosted(uint64_t works) {
  ++loop_.counters().rdmaDoorbells;
  loop_.counters().rdmaWorkRequests += works;
  disarm();
}

bool DeviceContext::poll() {
  receiving_ = true;
  bool worked = path_->pollReceives();
  receiving_ = false;
  worked |= path_->pollSends();
  if (!due_.empty() || !starved_.empty()) worked |= serviceSendQueues();
  if (sendQueueCount_ == 0) Polled::unlink();
  return worked;
}

bool DeviceContext::serviceSendQueues() {
  // Those that wait for slots come first, and each once, so that they take turns.
  List<SendQueue, StarvedTag> starved;
  starved.takeAll(starved_);
  bool worked = !due_.empty();
  for (; !starved.empty() && !sendSlots_.free().empty(); worked = true)
    starved.popFront()->owner()->service();
  starved.takeAll(starved_);
  starved_.takeAll(starved);

  List<SendQueue, DueTag> due;
  due.takeAll(due_);
  while (SendQueue* sendQueue = due.popFront()) sendQueue->owner()->service();
  return worked;
}

void DeviceContext::drainReceives() {
  if (std::exchange(receiving_, true)) return;
  // Bounded by what the queue can hold, since other peers may still be sending.
  for (uint32_t round = 0; round < receiveCapacity_ && path_->pollReceives();) ++round;
  receiving_ = false;
}

bool DeviceContext::arm() {
  if (sendQueueCount_ == 0) return true;
  if (!path_->arm() || !due_.empty() || (!starved_.empty() && !sendSlots_.free().empty())) return false;
  if (!std::exchange(armed_, true)) loop_.countLinksOnDescriptors(1);
  return true;
}

void DeviceContext::disarm() {
  if (std::exchange(armed_, false)) loop_.countLinksOnDescriptors(-1);
  loop_.startPolling(*this);
}

void DeviceContext::onCompletionEvents() {
  ibv_cq* queue = nullptr;
  void* unused = nullptr;
  // The descriptor stays readable if the other queue has an event too.
  if (ibv_get_cq_event(channel_.get(), &queue, &unused) == 0) ibv_ack_cq_events(queue, 1);
  disarm();
  poll();
}

void DeviceContext::onDeviceLost(const Error& error) {
  fail(error);
  // Once it has been removed, the descriptor is ready for ever.
  completionWatch_.unwatch();
}

void DeviceContext::onAsyncEvent(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      if (void* owner = event.element.qp->qp_context)
        static_cast<SendQueue*>(owner)->onQueuePairEvent(event.event_type);
      return;
    case IBV_EVENT_PORT_ERR:
      // The cards go on retrying for about this long, so a shorter outage costs no connection.
      loop_.startTimer(outage_, loop_.options().peerTimeout / 2);
      return failOnDownPorts(true);
    case IBV_EVENT_GID_CHANGE:
      return path_->onAddressesChanged();
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
      return fail(Error(ErrorCode::Disconnected, ibv_event_type_str(event.event_type)));
    default:
      return;
  }
}

Status DeviceContext::checkPort(uint8_t port) const {
  ibv_port_attr state{};
  if (ibv_query_port(device_->context.get(), port, &state) != 0 || state.state == IBV_PORT_ACTIVE) return {};
  return Error(ErrorCode::Disconnected, concat("port ", port, " of ", device_->name, " went down"));
}

void DeviceContext::failOnDownPorts(bool onlyRails) {
  for (int port = 1; port <= device_->attributes.phys_port_cnt; ++port) {
    const Status status = checkPort(port);
    for (SendQueue& sendQueue : sendQueues_) {
      if (!status && sendQueue.port() == port && (sendQueue.isRail() || !onlyRails))
        sendQueue.fail(status.error());
    }
  }
}

void DeviceContext::fail(const Error& error) {
  device_->broken = true;
  const Error cause(ErrorCode::Disconnected, concat(device_->name, " failed: ", error.message()));
  for (SendQueue& sendQueue : sendQueues_) sendQueue.fail(cause);
}

}  // namespace errand::detail
