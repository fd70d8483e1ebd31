#include <errand/rpc/node.h>

#include <errand/rpc/cluster/balanced_route.h>
#include <errand/rpc/cluster/dns.h>
#include <errand/rpc/core/node_core.h>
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

AnyRef Node::connectAny(std::string_view reference) {
  const Rc<Reference> made = core_.peers().referenceTo(Target::parse(reference).value());
  // If this fails, the first call tries again and reports why.
  (void)(*made->route().channel())->connect();
  return RefAccess::make(made);
}

AnyRef Node::balanceAny(std::string_view name, Members members, const BalanceOptions& options) {
  Target::checkName(name).value();
  if (options.maxAttempts == 0 || !(options.retryRatio >= 0))
    raiseMisuse("maxAttempts must be positive, and retryRatio not negative");
  if (!members.dnsName_.empty()) {
    members.resolver_ = [&core = core_, address = Address::parsePeer(members.dnsName_).value()] {
      return resolveAll(core, address);
    };
  }
  const bool fixed = !members.resolver_;
  const Rc route(new BalancedRoute(core_.peers(), std::string(name), std::move(members.resolver_), options));
  if (fixed) route->members().assign(members.addresses_).value();
  return RefAccess::make(Rc(new Reference(*route)));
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
  core_.builtins().health = health;
  core_.builtins().healthReason = reason;
}

std::vector<ConnectionInfo> Node::connections() const {
  std::vector<ConnectionInfo> all;
  for (const Session& session : core_.peers().sessions()) {
    if (session.connection().state() != Connection::State::Opening) all.push_back(session.info());
  }
  return all;
}

}  // namespace errand
