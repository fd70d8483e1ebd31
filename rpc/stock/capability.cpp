#include <errand/rpc/stock/capability.h>

#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/stock/connection.h>
#include <errand/rpc/stock/proxy.h>

namespace errand::detail::stock {
namespace {

// Passing a call along a chain recurses once for each link, and so does dropping the chain.
constexpr uint32_t kMaxPromisesInChain = 128;

Channel& channelOf(const AnyRef& ref) { return **RefAccess::reference(ref).route().channel(); }

}  // namespace

Import::Import(Connection& connection, uint32_t importId) : id(importId), connection_(&connection) {}
Import::~Import() { connection_->tables().onImportDropped(*this); }

/// What the references to a capability hold, except for that of its proxy. So the two make no cycle.
class Capability::Users final : public Counted {
 public:
  explicit Users(Capability& capability) : capability_(&capability) { capability.users_ = this; }
  ~Users() override { capability_->users_ = nullptr; }

  AnyRef proxy;

 private:
  const Rc<Capability> capability_;
};

Capability::Capability(Directory& directory)
    : PeerChannel(directory.node(), {}, nullptr), directory_(directory) {}

Capability::~Capability() {
  if (import_ && import_->capability == this) import_->capability = nullptr;
}

Rc<Capability> Capability::make(Connection& connection, bool windowed) {
  Rc made(new Capability(connection.directory()));
  made->attach(connection, windowed);
  return made;
}

void Capability::attach(Connection& connection, bool windowed) {
  connection_ = Rc(&connection);
  const Options& options = node().loop().options();
  open(connection.questions(), 0, windowed ? options.windowCalls : UINT64_MAX,
       windowed ? options.windowBytes : UINT64_MAX);
}

void Capability::detach() {
  close();
  import_.reset();
  resolution_ = {};
  broken_ = {};
  connection_.reset();
}

Rc<Capability> Capability::imported(Connection& connection, Import& import) {
  if (import.capability != nullptr) return Rc(import.capability);
  Rc made = make(connection, true);
  made->import_ = Rc(&import);
  made->promise_ = import.isPromise;
  import.capability = made.get();
  return made;
}

Rc<Capability> Capability::pinned(Connection& connection, Import& import) {
  Rc made = make(connection, false);
  made->import_ = Rc(&import);
  made->pinned_ = true;
  return made;
}

Rc<Capability> Capability::pipelined(Connection& connection, uint32_t question, FieldPath path) {
  Rc made = promised(connection);
  made->question_ = question;
  made->path_ = std::move(path);
  return made;
}

Rc<Capability> Capability::promised(Connection& connection) {
  Rc made = make(connection, true);
  made->promise_ = true;
  return made;
}

Capability* Capability::of(const AnyRef& ref) { return dynamic_cast<Capability*>(&channelOf(ref)); }

AnyRef Capability::shorten(AnyRef ref, Directory& directory) {
  for (;;) {
    const Capability* capability = of(ref);
    const ActorCell* cell = directory.findOwn(channelOf(ref).target());
    const AnyRef* proxied = cell != nullptr ? targetOfProxy(*cell) : nullptr;
    if (capability != nullptr && capability->resolution_ && capability->settled()) {
      ref = AnyRef(capability->resolution_);
    } else if (proxied != nullptr && of(*proxied) != nullptr) {
      ref = of(*proxied)->reference();
    } else {
      return ref;
    }
  }
}

AnyRef Capability::reference() {
  return RefAccess::make(
      Rc(new Reference(*this, Rc<Counted>(users_ != nullptr ? users_ : new Users(*this)))));
}

Channel& Capability::standIn() {
  if (users_ == nullptr) return *this;
  if (!users_->proxy && resolution_ && settled()) return channelOf(resolution_).standIn();
  if (!users_->proxy) users_->proxy = spawnProxy(directory_, RefAccess::make(Rc(new Reference(*this))));
  return users_->proxy ? channelOf(users_->proxy) : *this;
}

Import* Capability::importOn(const Connection& connection) const {
  return connection_.get() == &connection ? import_.get() : nullptr;
}

Status Capability::joinChain(const AnyRef& resolution) {
  uint32_t length = promisesBefore_;
  for (Capability* next = of(resolution); next != nullptr;
       next = next->resolution_ ? of(shorten(next->resolution_, directory_)) : nullptr) {
    if (next == this || ++length > kMaxPromisesInChain)
      return Error(ErrorCode::Failed, "the promise resolves to itself, or through too many others");
    next->promisesBefore_ = std::max(next->promisesBefore_, length);
  }
  return {};
}

void Capability::resolve(const Result<AnyRef>& resolution, bool viaHere) {
  const Rc<Capability> self(this);
  const Capability* const named = resolution && *resolution ? of(*resolution) : nullptr;
  viaHere_ = viaHere || (named != nullptr && named->viaHere_);
  const AnyRef to = resolution && *resolution ? shorten(*resolution, directory_) : AnyRef();
  Capability* const next = to ? of(to) : nullptr;
  if (!to) {
    broken_ = resolution ? Error(ErrorCode::NotFound, "the promised capability is null") : resolution.error();
  } else {
    broken_ = next != nullptr && !next->broken_ ? next->broken_ : joinChain(to);
  }
  Import* const there = broken_ && next != nullptr ? next->importOn(*connection_) : nullptr;
  if (broken_ && called_ && (there == nullptr || viaHere_)) {
    embargoed_ = true;
    if (!std::exchange(gated_, true)) shutGate();
    connection_->tables().embargo(*this);
  }

  promise_ = false;
  question_.reset();
  path_.clear();
  if (import_ && import_->capability == this) import_->capability = nullptr;
  // Calls to a settled import keep to this channel, and so to its window.
  import_ = Rc(there != nullptr && next->settled() && !embargoed_ ? there : nullptr);
  if (!import_) {
    attach(*connection_, false);
    if (broken_) resolution_ = to;
    // If that resolves to something here, its embargo must cover these calls too.
    if (there != nullptr) next->called_ |= called_;
  }
  called_ = false;
  if (!embargoed_) settle();
}

void Capability::liftEmbargo(const Status& status) {
  embargoed_ = false;
  broken_ = status;
  if (!status) resolution_ = {};
  settle();
}

void Capability::settle() {
  if (std::exchange(gated_, false)) openGate({});
  pump();
  while (Watcher* watcher = watchers_.popFront()) node().loop().atTurnEnd(*watcher->job);
}

bool Capability::divert(OutgoingCall& call) {
  if (!broken_) {
    call.failAttempt(broken_.error());
    return true;
  }
  if (resolution_) {
    const Rc<Capability> self(this);
    call.leavePromise(channelOf(resolution_));
    channelOf(resolution_).submit(call);
    return true;
  }
  if (!promise_) return false;
  // A monitor never leaves this node. Bulk fields take time to read, in which the promise could resolve.
  if ((import_ || question_) && !call.isMonitor() && call.params().attachments().empty()) {
    called_ = true;
    return false;
  }
  gated_ = true;
  shutGate();
  shutGate();
  const Rc<OutgoingCall> first(&call);
  openGate({&first, 1});
  return true;
}

void Capability::writeTarget(rpc::MessageTarget::Builder target) const {
  if (import_) return target.setImportedCap(import_->id);
  auto answer = target.initPromisedAnswer();
  answer.setQuestionId(question_.value_or(0));
  auto steps = answer.initTransform(path_.size());
  for (size_t i = 0; i < path_.size(); ++i) steps[i].setGetPointerField(path_[i]);
}

std::string Capability::where() const { return connection_->name(); }

Channel::Path Capability::path() const { return {0, connection_ ? connection_->number() : 0}; }

std::optional<ConnectionInfo> Capability::connection() const {
  if (resolution_) return resolution_.connection();
  return connection_ && connection_->isOpen() ? std::optional(connection_->info()) : std::nullopt;
}

CallWaitDetail Capability::describeWait() const {
  if (promise_ && gated_) return {CallWait::Promise, "its capability is a promise that has not resolved"};
  return Channel::describeWait();
}

uint64_t Capability::framesHeard() const { return connection_ ? connection_->signsOfLife() : 0; }

void Capability::ping() {
  if (connection_) connection_->questions().ping();
}

}  // namespace errand::detail::stock
