#include <errand/rpc/stock/cap_tables.h>

#include <errand/rpc/stock/connection.h>
#include <errand/transport/base/text.h>

namespace errand::detail::stock {

void CapTables::checkRoom(size_t entries, std::string_view what) {
  const uint64_t limit = connection_.options().maxActorsPerConnection;
  if (entries <= limit) return;
  connection_.abort(Error(ErrorCode::Overloaded, concat("the connection has more ", what,
                                                        " than maxActorsPerConnection (", limit, ")")));
}

void CapTables::countBarriers(int change) { checkRoom(barriers_ += change, "unresolved promises"); }

Rc<Callee> CapTables::calleeFor(const AnyRef& ref) {
  if (!ref) return {};
  AnyRef shortest = Capability::shorten(ref, connection_.directory());
  const Capability* capability = Capability::of(shortest);
  Callee::Key key = capability != nullptr ? capability->importOn(connection_) : nullptr;
  if (key == nullptr) key = *RefAccess::reference(shortest).route().channel();
  Callee*& callee = callees_[key];
  if (callee == nullptr) callee = new Callee(connection_, std::move(shortest), key);
  return Rc(callee);
}

CapTables::Callees CapTables::calleesFor(const ReferenceTable& references) {
  Callees callees;
  callees.reserve(references.size());
  for (const AnyRef& ref : references) callees.push_back(calleeFor(ref));
  return callees;
}

std::optional<uint32_t> CapTables::describe(Callee& callee, rpc::CapDescriptor::Builder descriptor) {
  if (const Import* import = callee.reflected()) {
    descriptor.setReceiverHosted(import->id);
    return std::nullopt;
  }
  if (!connection_.status()) return std::nullopt;
  if (!callee.exportId) callee.exportId = exports_.add({Rc(&callee)});
  const uint32_t id = *callee.exportId;
  ++exports_.find(id)->timesSent;
  checkRoom(exports_.size(), "unreleased capabilities");
  callee.isPromise() ? descriptor.setSenderPromise(id) : descriptor.setSenderHosted(id);
  return id;
}

CapTables::ExportIds CapTables::describe(const Callees& callees, rpc::Payload::Builder payload) {
  ExportIds ids;
  if (callees.empty()) return ids;
  auto descriptors = payload.initCapTable(callees.size());
  for (size_t i = 0; i < callees.size(); ++i) {
    if (const auto id = callees[i] ? describe(*callees[i], descriptors[i]) : std::nullopt) ids.push_back(*id);
  }
  return ids;
}

void CapTables::release(const ExportIds& ids) {
  for (const uint32_t id : ids) onRelease(id, 1);
}

void CapTables::onRelease(uint32_t id, uint32_t count) {
  Export* entry = exports_.find(id);
  if (entry == nullptr || count > entry->timesSent) raiseViolation("a capability was released too often");
  if ((entry->timesSent -= count) == 0) exports_.take(id).callee->exportId.reset();
}

ReferenceTable CapTables::receive(rpc::Payload::Reader payload) {
  ReferenceTable table;
  if (!payload.hasCapTable()) return table;
  const auto descriptors = payload.getCapTable();
  if (descriptors.size() > wire::kMaxReferences)
    raiseViolation(concat("a message has more than ", wire::kMaxReferences, " capabilities"));
  for (const auto descriptor : descriptors) table.push_back(receive(descriptor));
  return table;
}

AnyRef CapTables::receive(rpc::CapDescriptor::Reader descriptor) {
  switch (descriptor.which()) {
    case rpc::CapDescriptor::NONE:
      return {};
    case rpc::CapDescriptor::SENDER_HOSTED:
      return import(descriptor.getSenderHosted(), false);
    case rpc::CapDescriptor::SENDER_PROMISE:
      return import(descriptor.getSenderPromise(), true);
    case rpc::CapDescriptor::THIRD_PARTY_HOSTED:
      return import(descriptor.getThirdPartyHosted().getVineId(), false);
    case rpc::CapDescriptor::RECEIVER_HOSTED: {
      Route route = routeToExport(descriptor.getReceiverHosted());
      return route.callee_->hasUnstartedCalls() ? promiseOf(std::move(route)) : route.callee_->reference();
    }
    case rpc::CapDescriptor::RECEIVER_ANSWER:
      return promiseOf(routeTo(descriptor.getReceiverAnswer()));
  }
  raiseViolation("a capability is of an unknown kind");
}

AnyRef CapTables::import(uint32_t id, bool isPromise) {
  Import*& entry = imports_[id];
  if (entry == nullptr) {
    entry = new Import(connection_, id);
    entry->isPromise = isPromise;
  }
  const Rc<Import> held(entry);
  if (++held->timesReceived == UINT32_MAX) raiseViolation("one capability was sent too often");
  checkRoom(imports_.size(), "imported capabilities");
  return Capability::imported(connection_, *held)->reference();
}

// Calls on it must come after those that the peer made before it passed the capability. Those come through
// this node even if it leads back to the peer (the Tribble race of rpc.capnp).
AnyRef CapTables::promiseOf(Route route) {
  const Rc<Capability> promise = Capability::promised(connection_);
  route.send(Barrier::make(connection_, [promise](const Result<Callee*>& callee) {
    promise->resolve(callee ? Result<AnyRef>((*callee)->reference()) : callee.error(), true);
  }));
  return promise->reference();
}

void CapTables::onImportDropped(const Import& import) {
  imports_.erase(import.id);
  Envelope envelope(connection_.blocks());
  auto release = envelope.message().initRelease();
  release.setId(import.id);
  release.setReferenceCount(import.timesReceived);
  connection_.send(envelope);
}

CapTables::Route CapTables::routeTo(rpc::MessageTarget::Reader target) {
  if (target.isPromisedAnswer()) return routeTo(target.getPromisedAnswer());
  if (!target.isImportedCap()) raiseViolation("a target is of an unknown kind");
  return routeToExport(target.getImportedCap());
}

CapTables::Route CapTables::routeTo(rpc::PromisedAnswer::Reader answer) {
  Route route;
  route.connection_ = &connection_;
  route.answer_ = answer.getQuestionId();
  route.path_ = readPath(answer);
  if (!connection_.answers().isOpen(route.answer_))
    raiseViolation("a promised answer names no open question");
  return route;
}

CapTables::Route CapTables::routeToExport(uint32_t id) {
  const Export* entry = exports_.find(id);
  if (entry == nullptr) raiseViolation("a message names a capability that was not exported");
  Route route;
  route.callee_ = entry->callee.get();
  return route;
}

void CapTables::Route::send(Waiting& waiting) {
  if (callee_ != nullptr) return callee_->accept(waiting);
  waiting.path = std::move(path_);
  connection_->answers().accept(answer_, waiting);
}

void CapTables::sendResolve(uint32_t promise, Callee& resolution, const Status& broken) {
  Envelope envelope(connection_.blocks(), Envelope::kWordsWithText);
  auto resolve = envelope.message().initResolve();
  resolve.setPromiseId(promise);
  if (broken) {
    describe(resolution, resolve.initCap());
  } else {
    writeException(broken.error(), resolve.initException());
  }
  connection_.send(envelope);
}

void CapTables::onResolve(rpc::Resolve::Reader resolve) {
  if (!resolve.isCap() && !resolve.isException()) raiseViolation("a Resolve is of an unknown kind");
  // Even if the promise has been released, its resolution must be too.
  const Result<AnyRef> resolution =
      resolve.isCap() ? Result<AnyRef>(receive(resolve.getCap())) : readException(resolve.getException());
  const auto found = imports_.find(resolve.getPromiseId());
  if (found == imports_.end()) return;
  if (!std::exchange(found->second->isPromise, false)) raiseViolation("a Resolve names no promise");
  if (Capability* promise = found->second->capability) promise->resolve(resolution);
}

void CapTables::onResolveUnimplemented(rpc::Resolve::Reader resolve) {
  if (!resolve.isCap()) return;
  const auto descriptor = resolve.getCap();
  if (descriptor.isSenderHosted()) onRelease(descriptor.getSenderHosted(), 1);
  if (descriptor.isSenderPromise()) onRelease(descriptor.getSenderPromise(), 1);
}

void CapTables::embargo(Capability& promise) {
  Envelope envelope(connection_.blocks(), Envelope::kWordsWithText);
  auto disembargo = envelope.message().initDisembargo();
  promise.writeTarget(disembargo.initTarget());
  disembargo.getContext().setSenderLoopback(embargoes_.add(Rc(&promise)));
  connection_.send(envelope);
  connection_.watchForSilence();
  checkRoom(embargoes_.size(), "embargoes");
}

bool CapTables::onDisembargo(rpc::Disembargo::Reader disembargo) {
  const auto context = disembargo.getContext();
  if (!context.isSenderLoopback() && !context.isReceiverLoopback()) return false;
  Route route = routeTo(disembargo.getTarget());
  if (context.isSenderLoopback()) {
    route.send(Barrier::make(connection_, [this, id = context.getSenderLoopback()](const auto& callee) {
      reflectEmbargo(id, callee);
    }));
    return true;
  }
  if (embargoes_.find(context.getReceiverLoopback()) == nullptr)
    raiseViolation("a Disembargo names no embargo");
  const Rc<Capability> promise = embargoes_.take(context.getReceiverLoopback());
  route.send(Barrier::make(connection_, [promise](const auto&) { promise->liftEmbargo({}); }));
  return true;
}

void CapTables::reflectEmbargo(uint32_t id, const Result<Callee*>& callee) {
  if (!callee || (*callee)->reflected() == nullptr) {
    return connection_.abort(
        Error(ErrorCode::Protocol, "a Disembargo names a capability that does not lead back to its sender"));
  }
  Envelope envelope(connection_.blocks());
  auto disembargo = envelope.message().initDisembargo();
  disembargo.initTarget().setImportedCap((*callee)->reflected()->id);
  disembargo.getContext().setReceiverLoopback(id);
  connection_.send(envelope);
}

// Each step can drop entries of any table, so what it visits is collected first.
void CapTables::close(const Error& why) {
  std::vector<Rc<Capability>> promises;
  for (const auto& [id, import] : imports_) {
    if (std::exchange(import->isPromise, false) && import->capability != nullptr)
      promises.emplace_back(import->capability);
  }
  for (const auto& promise : promises) promise->resolve(why);
  for (uint32_t id = 0; id < embargoes_.end(); ++id) {
    if (embargoes_.find(id) != nullptr) embargoes_.take(id)->liftEmbargo(why);
  }
  Callees callees;
  callees.reserve(callees_.size());
  for (const auto& [key, callee] : callees_) callees.emplace_back(callee);
  for (const auto& callee : callees) callee->failWaiting(why);
  for (uint32_t id = 0; id < exports_.end(); ++id) {
    if (exports_.find(id) != nullptr) exports_.take(id).callee->exportId.reset();
  }
}

}  // namespace errand::detail::stock
