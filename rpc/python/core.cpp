// A core's life, and its lock.
#include <errand/rpc/python/core.h>
#include <errand/rpc/python/pending.h>

#include <unistd.h>

#include <cstdio>
#include <set>

namespace errand::python {
namespace {

/// Under the GIL. It is never destroyed, since cores may outlast the program's statics.
std::set<Core*>& allCores() {
  static auto* cores = new std::set<Core*>;
  return *cores;
}

py::object toTuple(const std::vector<std::string>& texts) {
  py::list all;
  for (const std::string& text : texts) all.append(toStr(text));
  return py::tuple(all);
}

}  // namespace

py::object toPython(const PeerIdentity& identity) {
  constexpr const char* kProofs[] = {"none", "certificate", "cluster_key", "same_node", "same_group"};
  return call(support("PeerIdentity"), toStr(kProofs[static_cast<int>(identity.proof)]),
              toStr(identity.fingerprint), toStr(identity.subject), toStr(identity.issuer),
              toStr(identity.commonName), toTuple(identity.dnsNames), toTuple(identity.ipAddresses),
              toTuple(identity.uris));
}

std::shared_ptr<Core> Core::open(Options options, py::object loop, py::object tasks, py::object authorize) {
  auto core = std::make_shared<Core>(std::move(loop), std::move(tasks));
  options.log = [self = core.get()](LogLevel level, std::string_view line) {
    self->logs_.emplace_back(level, line);
    self->hasLogs_ = true;
  };
  if (!authorize.is_none()) {
    core->authorize_ = std::move(authorize);
    options.authorize = [self = core.get()](const NewPeer& peer) {
      return self->authorize(self->authorize_, peer);
    };
  }
  core->node_ = std::make_unique<Node>(options);
  allCores().insert(core.get());
  return core;
}

Core::~Core() {
  allCores().erase(this);
  if (inherited()) {
    (void)node_.release();
    (void)new (std::nothrow) auto(std::move(disposed_));
    return;
  }
  closed_ = true;
  disposed_.clear();
  node_.reset();
  releaseHeld();
}

void Core::close() {
  if (inherited() || closed_) return;
  {
    const Lock lock(*this);
    if (depth_ > 1) throw Exception(ErrorCode::Deadlock, "a node cannot be closed while it converts a value");
    if (std::exchange(closed_, true)) return;
    // This wakes a thread that sleeps on its descriptor.
    node_->stop();
    node_.reset();
  }
  wakeFollowers(false);
  if (blocking() || std::this_thread::get_id() != thread_) return passOnLogs();
  if (call(loop_.attr("is_closed")).ptr() == Py_False) return askForService();
  // No callback can run any more.
  posted_.clear();
  for (const py::object& pending : std::exchange(ended_, {})) unbox<PendingObject>(pending).abandon();
  passOnLogs();
}

void Core::closeAll() {
  std::vector<std::shared_ptr<Core>> cores;
  for (Core* core : allCores()) cores.push_back(core->shared_from_this());
  for (const auto& core : cores) core->close();
}

void Core::requireOwnProcess() const {
  if (inherited()) {
    throw Exception(
        ErrorCode::InvalidArgument,
        "this belongs to a node of the parent process, and a forked child needs its own; connect again, or "
        "use errand.to_dict before the fork");
  }
}

void Core::requireOwnThread() const {
  if (!blocking() && std::this_thread::get_id() != thread_) {
    throw Exception(ErrorCode::InvalidArgument,
                    "a Node belongs to the thread of its loop; from other threads use errand.connect, or "
                    "asyncio.run_coroutine_threadsafe");
  }
}

Node& Core::node() {
  if (closed_) throw Exception(ErrorCode::Cancelled, "the node is closed");
  requireOwnThread();
  if (blocking() && depth_ > 1) refuseNestedCall();
  return *node_;
}

void Core::lock() {
  requireOwnProcess();
  if (tryLock()) return;
  if (holder_ == std::this_thread::get_id())
    throw Exception(ErrorCode::Deadlock, "the authorize hook must not use its node");
  {
    ++contenders_;
    const WithoutGil waiting;
    mutex_.lock();
    --contenders_;
  }
  holder_ = std::this_thread::get_id();
  depth_ = 1;
}

bool Core::tryLock() {
  const std::thread::id self = std::this_thread::get_id();
  if (holder_ == self ? authorizing_ : !mutex_.try_lock()) return false;
  holder_ = self;
  ++depth_;
  return true;
}

void Core::unlock() {
  if (depth_ > 1) return (void)--depth_;
  if (!inherited()) disposed_.clear();
  depth_ = 0;
  holder_ = {};
  mutex_.unlock();
  releaseHeld();
}

Core::Unlock::~Unlock() {
  if (core_.inherited()) {
    // It would go on with its parent's turn, on memory that it does not have.
    std::fputs("errand: a child that was forked in a handler returned from it; it must end with os._exit\n",
               stderr);
    _exit(1);
  }
  core_.lock();
}

void Core::takeGil() {
  if (releasedGil_ != nullptr) restoreGil(std::exchange(releasedGil_, nullptr));
}

Status Core::authorize(py::handle hook, const NewPeer& peer) {
  takeGil();
  const py::error_scope errorInFlight;
  Status verdict;
  authorizing_ = true;
  try {
    const py::object refusal = call(support("authorize"), hook, toPython(peer.identity), toStr(peer.address),
                                    py::bool_(peer.dialled));
    if (!refusal.is_none()) verdict = Error(ErrorCode::PermissionDenied, fromStr(refusal));
  } catch (...) {
    interrupt(std::current_exception());
    verdict = Error(ErrorCode::PermissionDenied, "the authorize hook was interrupted");
  }
  authorizing_ = false;
  return verdict;
}

void Core::onEnded(Operation& operation) {
  anyEnded_ = true;
  // The reference moves, so the GIL is not needed.
  if (operation.listener) ended_.push_back(std::move(operation.listener));
  operation.ended = true;
}

void Core::passOnLogs() {
  if (!hasLogs_) return;
  std::vector<std::pair<LogLevel, std::string>> lines;
  {
    const Lock lock(*this);
    lines.swap(logs_);
    hasLogs_ = false;
  }
  for (const auto& [level, line] : lines)
    call(support("log"), py::int_(static_cast<int>(level)), toStr(line));
}

}  // namespace errand::python
