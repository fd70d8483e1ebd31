#include <errand/rpc/node.h>

#include <errand/rpc/core/node_core.h>
#include <errand/rpc/etcd/announcement.h>
#include <errand/rpc/stock/address.h>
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

ActorCell& Node::adopt(ActorSpec spec) {
  core_.root().cancellation().value();
  return core_.directory().add(std::move(spec));
}

void Node::publish(std::string_view name, const AnyLocal& actor) {
  if (&actor.cell().node() != &core_)
    raiseMisuse("an actor can be published only by the node that spawned it");
  core_.directory().publish(name, actor.cell()).value();
}

void Node::unpublish(std::string_view name) { core_.directory().unpublish(name); }

std::string Node::listen(std::string_view address) {
  if (core_.draining()) raiseMisuse("a node that has been drained cannot listen");
  if (stock::hasScheme(address)) return core_.stock().listen(address).value();
  return core_.listen(address)->toString();
}

void Node::advertise(const std::vector<std::string>& addresses) {
  if (addresses.size() > Target::kMaxAddresses) raiseMisuse("a reference can carry 16 addresses at most");
  std::vector<Address> parsed;
  parsed.reserve(addresses.size());
  for (const std::string& address : addresses) parsed.push_back(Address::parsePeer(address).value());
  core_.directory().advertise(std::move(parsed));
}

void Node::setDialFilter(std::function<bool(std::string_view)> allow) {
  core_.peers().setDialFilter(std::move(allow));
}

AnyRef Node::connectAny(std::string_view reference) { return core_.connect(reference); }

AnyRef Node::balanceAny(std::string_view name, Members members, const BalanceOptions& options) {
  return core_.balance(name, std::move(members), options);
}

Pending<void> Node::announce(std::string_view etcd, const AnnounceOptions& options) {
  if (core_.draining()) raiseMisuse("a node that has been drained cannot announce itself");
  core_.root().cancellation().value();
  auto announcement =
      std::make_unique<Announcement>(core_.directory(), EtcdAddress::parse(etcd).value(), options);
  Pending<void> first = announcement->start();
  core_.addService(std::move(announcement));
  return first;
}

void Node::intercept(std::shared_ptr<Interceptor> interceptor) {
  if (!interceptor) raiseMisuse("the interceptor is null");
  core_.addInterceptor(std::move(interceptor));
}

void Node::setTracer(std::shared_ptr<Tracer> tracer) { core_.setTracer(std::move(tracer)); }

Pending<void> Node::sleep(SaturatingDuration duration) { return sleepOn(core_, duration); }
Result<Buffer> Node::allocate(size_t sizeBytes) { return core_.loop().buffers().allocateZeroed(sizeBytes); }
Result<Buffer> Node::allocateUninitialized(size_t sizeBytes) {
  return core_.loop().buffers().allocate(sizeBytes);
}
Result<Registration> Node::registerMemory(Bytes bytes) {
  return core_.loop().buffers().registerRegion(bytes);
}
Pending<void> Node::drain(SaturatingDuration timeout) { return core_.drain().start(timeout); }
void Node::run() { core_.run(); }
void Node::stop() { core_.stop(); }
int Node::descriptor() const { return core_.loop().environment().descriptor(); }
bool Node::arm() { return core_.loop().arm(); }
bool Node::progress() {
  // A turn disarms it, so a driver must look again.
  core_.loop().askDriverAgain();
  return core_.progress();
}

const Counters& Node::counters() const { return core_.loop().counters(); }
std::vector<TransportInfo> Node::transports() const { return core_.engine().transports().describe(); }

void Node::setHealth(Health health, std::string_view reason) {
  core_.directory().setHealth({health, std::string(reason)});
}

HealthReport Node::health() const { return core_.directory().health(); }
TimePoint Node::now() const { return core_.loop().now(); }

std::vector<ConnectionInfo> Node::connections() const {
  std::vector<ConnectionInfo> all = core_.stock().connections();
  for (const Session& session : core_.peers().sessions()) {
    if (session.connection().state() != Connection::State::Opening) all.push_back(session.info());
  }
  return all;
}

}  // namespace errand
