#include <errand/protocols/worker.h>

#include <errand/protocols/worker/worker_core.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand {

using namespace detail;

namespace {

Engine& engineForSetUp(const WorkerCore& core) {
  if (core.inForkedChild()) raise(forkedChildError());
  if (core.ending()) raise(core.messenger().destroyedError());
  return core.engine();
}

}  // namespace

Worker::Worker() : Worker(Options()) {}
Worker::Worker(const Options& options) : Worker(options, makeSystemEnvironment()) {}

Worker::Worker(const Options& options, std::unique_ptr<Environment> environment)
    : Worker(*new WorkerCore(Rc(new Engine(options, std::move(environment))))) {}

Worker::Worker(WorkerCore& core) : Messenger(core.messenger()), core_(core) { core_.retain(); }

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
  return core_.messenger().open(*engineForSetUp(core_).connect(Address::parsePeer(address).value()).value());
}

Endpoint Worker::connectToSelf() { return core_.messenger().open(*engineForSetUp(core_).connectToSelf()); }

Result<Buffer> Worker::allocate(size_t sizeBytes) { return core_.loop().buffers().allocateZeroed(sizeBytes); }
Result<Buffer> Worker::allocateUninitialized(size_t sizeBytes) {
  return core_.loop().buffers().allocate(sizeBytes);
}
Result<Registration> Worker::registerMemory(Bytes bytes) {
  return core_.loop().buffers().registerRegion(bytes);
}
Scheduler& Worker::scheduler() const { return core_; }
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

}  // namespace errand
