#include <errand/rpc/node.h>

#include <errand/rpc/core/node_core.h>
#include <errand/rpc/driver.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand {

using namespace detail;

Scheduler& detail::schedulerOf(Node& node) { return node.core_; }

Node::Node(const Options& options) : Node(options, makeSystemEnvironment()) {}

Node::Node(const Options& options, std::unique_ptr<Environment> environment)
    : core_(*new NodeCore(options, std::move(environment))), owner_(true) {
  core_.retain();
}

Node::~Node() {
  // A child leaves everything as it is, since the sockets and shared memory are the parent's too.
  if (!owner_ || core_.inForkedChild()) return;
  core_.shutDown();
  core_.release();
}

ActorCell& Node::adopt(std::unique_ptr<Actor> actor, bool reentrant) {
  core_.root().cancellation().value();
  return core_.directory().add(core_, std::move(actor), reentrant);
}

void Node::publish(std::string_view name, const AnyLocal& actor) {
  if (&actor.cell().node() != &core_)
    raiseMisuse("an actor can be published only by the node that spawned it");
  core_.directory().publish(name, actor.cell()).value();
}

void Node::unpublish(std::string_view name) { core_.directory().unpublish(name); }

std::string Node::listen(std::string_view address) {
  if (core_.draining()) raiseMisuse("a node that has been drained cannot listen");
  return core_.engine().listen(address)->toString();
}

Status Node::setCredentials(const Credentials& credentials) {
  return core_.engine().setCredentials(credentials);
}

AnyRef Node::connectAny(std::string_view reference) {
  AnyRef ref = core_.refTo(Target::parse(reference).value());
  // If this fails, the first call tries again and reports why.
  (void)RefAccess::channel(ref).connect();
  return ref;
}

Pending<void> Node::sleep(Duration duration) { return sleepOn(core_, duration); }
Result<Buffer> Node::allocate(size_t sizeBytes) { return core_.loop().buffers().allocate(sizeBytes); }
Result<Registration> Node::registerMemory(Bytes bytes) {
  return core_.engine().transports().registerMemory(bytes);
}
Pending<void> Node::drain(Duration timeout) { return core_.drain().start(timeout); }
void Node::run() { core_.run(); }
void Node::stop() { core_.stop(); }
int Node::descriptor() const { return core_.loop().environment().descriptor(); }
bool Node::arm() { return core_.loop().arm(); }
bool Node::progress() { return core_.progress(); }
const Options& Node::options() const { return core_.loop().options(); }
const Counters& Node::counters() const { return core_.loop().counters(); }
std::vector<TransportInfo> Node::transports() const { return core_.engine().transports().describe(); }

Gauges Node::gauges() const {
  Gauges gauges;
  gauges.connections = core_.engine().connectionCount();
  gauges.actors = core_.directory().size();
  gauges.bufferBytes = core_.loop().buffers().usedBytes();
  gauges.incomingCalls = core_.incomingCalls();
  for (Session& session : core_.sessions()) {
    gauges.outgoingCalls += session.calls().size();
    gauges.openTransfers += session.connection().inbox().openParcels();
    for (const Channel& channel : session.channels()) gauges.queuedCalls += channel.queuedCalls();
  }
  return gauges;
}

std::vector<ConnectionInfo> Node::connections() const {
  std::vector<ConnectionInfo> all;
  for (const Session& session : core_.sessions()) {
    if (session.connection().state() != Connection::State::Opening) all.push_back(session.info());
  }
  return all;
}

Driver::Driver(Node& node, std::function<void()> again) : scheduler_(&schedulerOf(node)) {
  auto& core = static_cast<NodeCore&>(*scheduler_);
  if (core.hasDriver()) raiseMisuse("the node has a driver already");
  core.setDriver(std::move(again));
}

Driver::~Driver() { static_cast<NodeCore&>(*scheduler_).setDriver(nullptr); }

int Driver::descriptor() const { return scheduler_->loop().environment().descriptor(); }

void Driver::service() {
  const Rc<NodeCore> core(static_cast<NodeCore*>(scheduler_.get()));
  core->progress();
  if (!core->finished() && !core->loop().arm()) core->askDriverAgain();
}

}  // namespace errand
