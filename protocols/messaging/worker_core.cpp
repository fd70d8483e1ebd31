#include <errand/protocols/messaging/worker_core.h>

#include <errand/transport/base/text.h>

namespace errand::detail {

WorkerCore::WorkerCore(Rc<Engine> engine) : Home(engine->loop()), engine_(std::move(engine)) {
  engine_->onAccepted([this](Connection& connection) { addPeer(connection).announceSoon(); });
  loop_.environment().setService([this] {
    const Rc<WorkerCore> self(this);
    progress();
    return finished_ || arm();
  });
}

WorkerCore::~WorkerCore() = default;

Error WorkerCore::forkedChildError() {
  return {ErrorCode::InvalidArgument, "a forked child needs a worker of its own"};
}

Error WorkerCore::destroyedError() { return {ErrorCode::Cancelled, "the worker was destroyed"}; }

Peer& WorkerCore::addPeer(Connection& connection) {
  auto* peer = new Peer(*this, connection, ++lastPeerId_);
  peers_.pushBack(*peer);
  return *peer;
}

WorkerGauges WorkerCore::gauges() const {
  WorkerGauges gauges;
  gauges.operations = openFlights_;
  gauges.openSends = openSends_;
  gauges.waitingReceives = tags_.waitingReceives();
  gauges.keptMessages = keptTotals_.messages;
  gauges.keptBytes = keptTotals_.bytes;
  remoteAccess_.addTo(gauges);
  for (const Peer& peer : peers_) {
    Connection& connection = peer.connection();
    ++gauges.endpoints;
    gauges.queuedSends += connection.outbox().queuedMessages();
    gauges.waitingReceives += peer.waitingPulls();
    gauges.heldCreditBytes += connection.receipts().heldUnits() * wire::kCreditUnitBytes;
    gauges.openTransfers += connection.inbox().openReceives();
  }
  return gauges;
}

Status WorkerCore::checkRoomToWait(size_t waitingReceives) const {
  const uint64_t limit = loop_.options().maxWaitingReceives;
  if (waitingReceives < limit) [[likely]]
    return {};
  return Error(ErrorCode::Overloaded, concat("maxWaitingReceives (", limit, ") are waiting already"));
}

// Each callback runs as a copy, since it may replace itself.
void WorkerCore::reportAccept(const Endpoint& endpoint) {
  if (const auto callback = callbacks_.onAccept; callback && !ending_) guarded([&] { callback(endpoint); });
}

void WorkerCore::report(Worker::ErrorCallback Callbacks::*which, const Endpoint& endpoint,
                        const Error& error) {
  Future<>(*this, {}).then([this, which, endpoint, error](const Status&) {
    if (const auto callback = callbacks_.*which; callback && !ending_) callback(endpoint, error);
  });
}

void WorkerCore::reportClose(const Endpoint& endpoint, const Error& error) {
  report(&Callbacks::onClose, endpoint, error);
}

void WorkerCore::reportLoss(const Endpoint& endpoint, const Error& error) {
  if (!callbacks_.onLoss || ending_) return loop_.log(LogLevel::Warning, error.message());
  report(&Callbacks::onLoss, endpoint, error);
}

bool WorkerCore::progress() {
  const Rc<WorkerCore> self(this);
  noticeSubmitted();
  const bool worked = loop_.progress();
  if (ending_) [[unlikely]]
    shutDown();
  return worked;
}

bool WorkerCore::arm() {
  noticeSubmitted();
  return loop_.arm();
}

template <class Done>
void WorkerCore::drive(Done done) {
  if (inForkedChild()) [[unlikely]]
    raise(forkedChildError());
  const Rc<WorkerCore> self(this);
  loop_.runUntil([&] {
    noticeSubmitted();
    return ending_ || done();
  });
  if (!loop_.inTurn()) loop_.flush();
  if (ending_) [[unlikely]]
    shutDown();
  // The worker is no longer armed, so a host that also drives it must look again.
  loop_.askDriverAgain();
}

void WorkerCore::run() {
  drive([this] { return stopWanted_.load(std::memory_order_relaxed) && stopWanted_.exchange(false); });
}

[[gnu::flatten]] bool WorkerCore::runUntil(const std::function<bool()>& condition, Duration timeout) {
  if (timeout != kForever) return runUntilOrTimeout(condition, timeout);
  bool met = false;
  drive([&] { return met = condition(); });
  return met;
}

bool WorkerCore::runUntilOrTimeout(const std::function<bool()>& condition, Duration timeout) {
  struct Limit final : Timer {
    void run() override { passed = true; }
    bool passed = false;
  };
  const Rc<WorkerCore> self(this);
  Limit limit;
  if (!inForkedChild()) loop_.startTimer(limit, std::max(timeout, Duration(0)));
  bool met = false;
  drive([&] { return (met = condition()) || limit.passed; });
  return met;
}

Status WorkerCore::waitFor(const Flight* flight) {
  const auto done = [&] { return flight == nullptr || flight->done(); };
  if (inForkedChild()) [[unlikely]]
    return done() ? Status() : forkedChildError();
  if (!loop_.inTurn()) [[likely]] {
    drive(done);
  } else if (!done()) {
    return Error(ErrorCode::Deadlock, "wait() would block the worker from inside; use then()",
                 Delivery::Unknown);
  }
  return {};
}

void WorkerCore::stop() {
  stopWanted_.store(true);
  loop_.environment().wake();
}

Status WorkerCore::submit(std::function<void()> work) {
  if (inForkedChild()) return forkedChildError();
  if (!work) return Error(ErrorCode::InvalidArgument, "the submitted work is null");
  // The work may destroy the worker, so it must not start until this has finished with that.
  const std::lock_guard lock(submittedMutex_);
  if (!takesSubmissions_) return destroyedError();
  if (const uint64_t limit = loop_.options().maxQueuedCalls; submitted_.size() >= limit)
    return Error(ErrorCode::Overloaded, concat("submitted work has reached maxQueuedCalls (", limit, ")"));
  submitted_.push_back(std::move(work));
  if (!hasSubmitted_.exchange(true)) loop_.environment().wake();
  return {};
}

void WorkerCore::runSubmitted() {
  std::unique_lock lock(submittedMutex_);
  const auto batch = std::exchange(submitted_, {});
  hasSubmitted_.store(false);
  lock.unlock();
  for (const auto& work : batch) guarded(work);
}

void WorkerCore::shutDown() {
  ending_ = true;
  if (loop_.inTurn() || std::exchange(tearingDown_, true)) return;
  const Rc<WorkerCore> self(this);
  {
    const std::lock_guard lock(submittedMutex_);
    takesSubmissions_ = false;
  }
  noticeSubmitted();
  engine_->shutDown(Error(ErrorCode::Disconnected, "the worker was destroyed"));
  do {
    while (Flight* flight = flights_.popFront()) Rc(flight)->cancel(destroyedError(), Urgency::Now);
    if (loop_.hasJobs()) loop_.progress();
  } while (loop_.hasJobs() || !flights_.empty());
  finished_ = true;
  loop_.environment().setService([] { return true; });
  tags_.clear();
  routes_.clear();
  callbacks_ = {};
  loop_.flush();
  loop_.askDriverAgain();
}

}  // namespace errand::detail
