#include <errand/transport/rdma/device_context.h>

#include <errand/transport/base/text.h>

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace errand::detail {
namespace {

constexpr uint64_t kMinReceiveBuffers = 32;
constexpr uint32_t kMaxSendCompletions = 32767;
constexpr Duration kMaxLingerAtShutDown = std::chrono::milliseconds(500);

// Receive buffers get up to half of the budget and send buffers an eighth, which leaves room for transfers.
uint64_t receiveBuffersWithin(const PinBudget& budget) { return budget.limitBytes() / 2 / Slot::kBytes; }

uint32_t receiveCapacityOf(const Device& device, const PinBudget& budget, const Options& options) {
  const uint64_t deviceLimit = std::min(device.attributes.max_srq_wr, device.attributes.max_cqe);
  const uint64_t most = std::min({options.rdmaReceiveBuffers, receiveBuffersWithin(budget), deviceLimit});
  return most - most % SlotPool::kSlabSlots;
}

Status makeNonBlocking(int descriptor) {
  const int flags = fcntl(descriptor, F_GETFL);
  if (flags < 0 || fcntl(descriptor, F_SETFL, flags | O_NONBLOCK) != 0) return systemError("fcntl", errno);
  return {};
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
    return Error(ErrorCode::Unimplemented, "it has no shared receive queue, or its queues are too small");
  }
  Owned<ibv_pd> domain(ibv_alloc_pd(device->context.get()));
  if (!domain) return systemError("ibv_alloc_pd", errno);
  auto context = std::make_shared<DeviceContext>(loop, budget, std::move(device), std::move(domain));
  context->tagUser_ = tagUser;
  if (Status status = context->start(poller, kind); !status) return status.error();
  return context;
}

DeviceContext::DeviceContext(Loop& loop, PinBudget& budget, std::shared_ptr<Device> device,
                             Owned<ibv_pd> domain)
    : loop_(loop),
      budget_(budget),
      device_(std::move(device)),
      receiveCapacity_(receiveCapacityOf(*device_, budget, loop.options())),
      sharedSlots_(std::clamp<uint64_t>(budget.limitBytes() / 8 / Slot::kBytes, 8, 256)),
      memory_(loop, budget, std::move(domain)),
      sendSlots_(memory_),
      receives_(memory_, receiveCapacity_),
      maxSendQueues_(
          std::min(receives_.maxLinks(),
                   (std::min<uint32_t>(device_->attributes.max_cqe, kMaxSendCompletions) - kSharedEntries) /
                       kEntriesPerSendQueue)) {}

DeviceContext::~DeviceContext() { lingering_.clear(); }

Status DeviceContext::start(Poller& poller, const DataPathKind& kind) {
  ibv_context* verbs = device_->context.get();
  channel_ = createWithDescriptors<ibv_comp_channel>([&] { return ibv_create_comp_channel(verbs); });
  if (!channel_) return systemError("ibv_create_comp_channel", errno);
  auto path = kind.create(*this);
  if (!path) return path.error();
  path_ = *std::move(path);
  receives_.attach(*path_);
  Status status = makeNonBlocking(channel_->fd);
  if (status) status = makeNonBlocking(verbs->async_fd);
  if (status) status = completionWatch_.watch(poller, channel_->fd, EPOLLIN);
  if (status) status = asyncWatch_.watch(poller, verbs->async_fd, EPOLLIN);
  return status;
}

Result<std::unique_ptr<SendQueue>> DeviceContext::createSendQueue(const Route& route) {
  // Each send queue may keep one slot while it waits for credit. The rest come back without any peer's CPU.
  Status status =
      sendQueueCount_ < maxSendQueues_
          ? sendSlots_.growTo(sendQueueCount_ + 1 + std::min<size_t>(sharedSlots_, 8))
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
  lingering_.remove_if([&](const LingeringQueuePair& other) { return &other == &lingering; });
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
    if (waited >= patience) return false;
    if (waited >= kSpinTime) usleep(50);
  }
}

Slot* DeviceContext::takeSlot(SendQueue& sendQueue) {
  if (Slot* slot = sendSlots_.take()) [[likely]]
    return slot;
  if (sendSlots_.size() < sendQueueCount_ + sharedSlots_ && sendSlots_.growTo(sendSlots_.size() + 1)) {
    return sendSlots_.take();
  }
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

void DeviceContext::onAsyncEvents() {
  ibv_async_event event{};
  while (ibv_get_async_event(device_->context.get(), &event) == 0) {
    onAsyncEvent(event);
    ibv_ack_async_event(&event);
  }
  if (errno == EAGAIN || errno == EINTR) return;
  // The device has been removed, and its descriptors would be ready for ever.
  fail(systemError("reading its events", errno));
  asyncWatch_.unwatch();
  completionWatch_.unwatch();
}

void DeviceContext::onAsyncEvent(const ibv_async_event& event) {
  const auto sendQueue = [&] { return static_cast<SendQueue*>(event.element.qp->qp_context); };
  const auto error = [&] { return Error(ErrorCode::Disconnected, ibv_event_type_str(event.event_type)); };
  switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      if (sendQueue() != nullptr) sendQueue()->fail(error().withContext("the RDMA queue pair failed"));
      return;
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      if (sendQueue() != nullptr) sendQueue()->onQuiesced();
      return;
    case IBV_EVENT_PORT_ERR:
      return onPortTrouble(event.element.port_num);
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_DEVICE_FATAL:
      return fail(error());
    default:
      return;
  }
}

void DeviceContext::onPortTrouble(int port) {
  // The event may be old. A queue pair that missed too much in a short outage fails by itself.
  ibv_port_attr state{};
  if (ibv_query_port(device_->context.get(), port, &state) == 0 && state.state == IBV_PORT_ACTIVE) return;
  const Error error(ErrorCode::Disconnected, concat("port ", port, " of ", device_->name, " went down"));
  for (SendQueue& sendQueue : sendQueues_) {
    if (sendQueue.port() == port) sendQueue.fail(error);
  }
}

void DeviceContext::fail(const Error& error) {
  device_->broken = true;
  const Error cause(ErrorCode::Disconnected, concat(device_->name, " failed: ", error.message()));
  for (SendQueue& sendQueue : sendQueues_) sendQueue.fail(cause);
}

}  // namespace errand::detail
