#include <errand/rpc/core/node_core.h>

#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/core/node_messaging.h>
#include <errand/transport/base/text.h>
#include <errand/transport/system/background.h>

namespace errand::detail {
namespace {

// A reference has room for 16 addresses, and the node may listen elsewhere too.
constexpr size_t kMaxInterfacesInReferences = 11;

}  // namespace

NodeCore::NodeCore(const Options& options, std::unique_ptr<Environment> environment)
    : EngineHolder{Rc(new Engine(options, std::move(environment)))}, CallRuntime(heldEngine->loop()) {
  loop_.onTrim([this] {
    trimPools();
    outgoingCache().clear(loop_.blocks());
    incomingCache().clear(loop_.blocks());
  });
  loop_.environment().setService([this] {
    const Rc<NodeCore> self(this);
    progress();
    return finished_ || loop_.arm();
  });
}

NodeCore::~NodeCore() = default;

AnyRef NodeCore::referenceTo(ActorCell& cell) {
  return RefAccess::make(peers_.referenceTo(
      {.incarnation = directory_.incarnation(), .actor = cell.id(), .token = cell.token()}, true));
}

Result<Address> NodeCore::listen(std::string_view text) {
  auto address = engine().listen(text);
  if (address) noteListening(*address);
  return address;
}

void NodeCore::noteListening(Address address) {
  if (!address.isWildcard()) return directory_.addListeningAddress(std::move(address));
  // The name comes first, since certificates mostly list names. But in a container nobody else may know it.
  Environment& environment = loop_.environment();
  if (const auto named = Address::parsePeer(concat(environment.hostName(), ":", address.port)))
    directory_.addListeningAddress(*named);
  std::vector<std::string> hosts = environment.interfaceAddresses();
  if (address.host == "0.0.0.0")
    std::erase_if(hosts, [](const std::string& host) { return host.find(':') != host.npos; });
  if (hosts.empty()) hosts = {"127.0.0.1"};
  hosts.resize(std::min(hosts.size(), kMaxInterfacesInReferences));
  for (std::string& host : hosts) directory_.addListeningAddress({std::move(host), address.port});
}

[[gnu::hot]] bool NodeCore::progress() {
  if (finished_) return false;
  const Rc<NodeCore> self(this);
  const bool worked = loop_.progress();
  if (shutDownWanted_) [[unlikely]]
    shutDown();
  return worked;
}

template <class Done>
void NodeCore::runUntil(Done done) {
  const Rc<NodeCore> self(this);
  loop_.runUntil([&] { return done() || shutDownWanted_; });
  if (shutDownWanted_) [[unlikely]]
    shutDown();
  // The node is no longer armed, so a host that also drives it must look again.
  loop_.askDriverAgain();
}

void NodeCore::run() {
  runUntil([this] { return stopWanted_.load(std::memory_order_relaxed) && stopWanted_.exchange(false); });
}

void NodeCore::stop() {
  stopWanted_.store(true);
  loop_.environment().wake();
}

[[gnu::hot]] Status NodeCore::waitFor(const Operation& operation) {
  if (loop_.inTurn()) [[unlikely]] {
    return Error(ErrorCode::Deadlock, "wait() would block the node from inside; use co_await or then()",
                 Delivery::Unknown);
  }
  if (operation.done()) return {};
  runUntil([&] { return operation.done(); });
  // Only a task that awaits something foreign can outlast its node.
  return operation.done() ? Status()
                          : Error(ErrorCode::Cancelled, "the node was destroyed", Delivery::Unknown);
}

void NodeCore::shutDown() {
  shutDownWanted_ = true;
  if (messaging_) messaging_->core.beginEnding();
  if (loop_.inTurn() || !root().cancellation()) return;
  const Rc<NodeCore> self(this);
  const Error gone(ErrorCode::Cancelled, "the node was destroyed");
  root().cancel(gone);
  services_.clear();
  stock_.cutOff(Error(ErrorCode::Disconnected, "the node was destroyed"));
  directory_.stopAll();
  builtins_.stopAll();
  peers_.close(gone);
  engine().shutDown(Error(ErrorCode::Disconnected, "the node was destroyed"));
  drain_.cutOff();
  if (GroupPlace* group = peers_.group()) group->stopListening();
  if (threadWork_) threadWork_->close();
  if (messaging_) messaging_->core.cancelOperations();
  do {
    while (loop_.hasJobs()) loop_.progress();
  } while ((threadWork_ && threadWork_->endOffloaded()) || Background::finishAll(loop_));
  loop_.flush();
  finished_ = true;
  dropObservers();
  if (messaging_) messaging_->core.clear();
  peers_.release();
  outgoingCache().close(loop_.blocks());
  incomingCache().close(loop_.blocks());
  loop_.environment().setService([] { return true; });
  loop_.askDriverAgain();
}

}  // namespace errand::detail
