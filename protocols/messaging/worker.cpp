#include <errand/protocols/worker.h>

#include <errand/protocols/messaging/worker_core.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand {

using namespace detail;

namespace {

Engine& engineForSetUp(const WorkerCore& core) {
  if (core.inForkedChild()) raise(WorkerCore::forkedChildError());
  if (core.ending()) raise(WorkerCore::destroyedError());
  return core.engine();
}

}  // namespace

Worker::Worker(const Options& options) : Worker(options, makeSystemEnvironment()) {}

Worker::Worker(const Options& options, std::unique_ptr<Environment> environment)
    : core_(*new WorkerCore(Rc(new Engine(options, std::move(environment))))) {
  core_.retain();
}

Worker::~Worker() {
  // A child leaves everything as it is, since the sockets and shared memory are the parent's too.
  if (core_.inForkedChild()) return;
  core_.shutDown();
  core_.release();
}

std::string Worker::listen(std::string_view address) {
  return engineForSetUp(core_).listen(address)->toString();
}

Status Worker::setCredentials(const Credentials& credentials) {
  return engineForSetUp(core_).setCredentials(credentials);
}

Endpoint Worker::connect(std::string_view address) {
  return core_.addPeer(*engineForSetUp(core_).connect(Address::parsePeer(address).value()).value())
      .endpoint();
}

Endpoint Worker::connectToSelf() { return core_.addPeer(*engineForSetUp(core_).connectToSelf()).endpoint(); }

std::vector<Endpoint> Worker::endpoints() const {
  std::vector<Endpoint> all;
  for (Peer& peer : core_.peers()) all.push_back(peer.endpoint());
  return all;
}

void Worker::onMessage(uint32_t handlerId, Handler handler) {
  core_.routes().set(handlerId, std::move(handler));
}
void Worker::onMessage(const ReceiverName& receiver, Handler handler) {
  core_.routes().set(receiver, std::move(handler));
}
void Worker::onAccept(std::function<void(const Endpoint&)> callback) {
  core_.callbacks().onAccept.swap(callback);
}
void Worker::onClose(ErrorCallback callback) { core_.callbacks().onClose.swap(callback); }
void Worker::onLoss(ErrorCallback callback) { core_.callbacks().onLoss.swap(callback); }

Future<TagInfo> Worker::receiveTag(const TagFilter& filter, const Destination& into,
                                   const ReceiveOptions& options) {
  return core_.tags().receive(filter, into, options);
}
std::optional<TagInfo> Worker::probeTag(const TagFilter& filter) const { return core_.tags().probe(filter); }
std::optional<Message> Worker::claimTag(const TagFilter& filter) { return core_.tags().claim(filter); }

Result<Buffer> Worker::allocate(size_t sizeBytes) { return core_.loop().buffers().allocateZeroed(sizeBytes); }
Result<Buffer> Worker::allocateUninitialized(size_t sizeBytes) {
  return core_.loop().buffers().allocate(sizeBytes);
}
Result<Registration> Worker::registerMemory(Bytes bytes) {
  return core_.loop().buffers().registerRegion(bytes);
}
Status Worker::submit(std::function<void()> work) { return core_.submit(std::move(work)); }
void Worker::run() { core_.run(); }
void Worker::stop() { core_.stop(); }
bool Worker::runUntil(const std::function<bool()>& condition, SaturatingDuration timeout) {
  return core_.runUntil(condition, timeout);
}
int Worker::descriptor() const { return core_.loop().environment().descriptor(); }
bool Worker::arm() { return core_.arm(); }
bool Worker::progress() {
  // A turn disarms it, so a driver must look again.
  core_.loop().askDriverAgain();
  return core_.progress();
}
const Options& Worker::options() const { return core_.loop().options(); }
const Counters& Worker::counters() const { return core_.loop().counters(); }
std::vector<TransportInfo> Worker::transports() const { return core_.engine().transports().describe(); }

WorkerGauges Worker::gauges() const {
  WorkerGauges gauges = core_.gauges();
  gauges.bufferBytes = core_.loop().buffers().usedBytes();
  return gauges;
}

}  // namespace errand
