#include <errand/protocols/rma/remote_access.h>

#include <errand/protocols/rma/initiator.h>
#include <errand/protocols/rma/region.h>
#include <errand/transport/base/text.h>
#include <errand/transport/environment.h>

namespace errand::detail::rma {
namespace {

static_assert(wire::startsWork(static_cast<uint16_t>(Kind::Put)) &&
              wire::startsWork(static_cast<uint16_t>(Kind::Grant)) &&
              !wire::startsWork(static_cast<uint16_t>(Kind::Reply)));

template <class Role>
Rc<Role> find(const std::map<uint64_t, Rc<Role>>& roles, const Peer& peer) {
  const auto found = roles.find(peer.id());
  return found == roles.end() ? Rc<Role>() : found->second;
}

template <class Role>
Role& findOrMake(std::map<uint64_t, Rc<Role>>& roles, Peer& peer) {
  Rc<Role>& role = roles[peer.id()];
  if (!role) role = Rc(new Role(peer));
  return *role;
}

}  // namespace

RemoteAccess::RemoteAccess(MessengerCore& core) : core_(core) {
  core.setExtension(*this);
  for (const Kind kind :
       {Kind::Put, Kind::Get, Kind::Atomic, Kind::Grant, Kind::Reply, Kind::Recall, Kind::Release})
    core.engine().setHandler(static_cast<uint16_t>(kind), this);
}

RemoteAccess::~RemoteAccess() = default;

Status RemoteAccess::checkExpose(const ExposeOptions& options) const {
  if (core_.scheduler().inForkedChild()) return forkedChildError();
  if (!options.read && !options.write && !options.atomics)
    return Error(ErrorCode::InvalidArgument, "a region needs at least one of read, write and atomics");
  if (options.nativeAtomics && !options.atomics)
    return Error(ErrorCode::InvalidArgument, "nativeAtomics needs atomics");
  if (const uint64_t limit = core_.loop().options().maxExposedRegions; regions_.size() >= limit)
    return Error(ErrorCode::Overloaded, concat("the worker has reached maxExposedRegions (", limit, ")"));
  return {};
}

Name RemoteAccess::add(Region& region) {
  Environment& environment = core_.loop().environment();
  const Name name{++lastRegionId_, {environment.random(), environment.random()}};
  regions_.emplace(name.id, &region);
  return name;
}

Initiator& RemoteAccess::initiatorFor(Peer& peer) { return findOrMake(initiators_, peer); }

bool RemoteAccess::busyWith(const Peer& peer) const {
  const Rc<Initiator> initiator = find(initiators_, peer);
  return initiator && initiator->openOperations() > 0;
}

void RemoteAccess::onOpen(const Peer& peer) {
  if (const Rc<Initiator> initiator = find(initiators_, peer)) initiator->schedule();
}

void RemoteAccess::onClosed(const Peer& peer, const Error& error) {
  if (const auto initiator = initiators_.extract(peer.id())) initiator.mapped()->close(error);
  if (const auto target = targets_.extract(peer.id())) target.mapped()->close();
}

void RemoteAccess::addTo(WorkerGauges& gauges) const {
  gauges.exposedRegions = regions_.size();
  for (const auto& [id, initiator] : initiators_) {
    gauges.openRemoteOps += initiator->openOperations();
    gauges.grantsHeld += initiator->grants();
  }
  for (const auto& [id, target] : targets_) {
    gauges.openRemoteOps += target->openServices();
    gauges.grantsGiven += target->grants();
  }
}

void RemoteAccess::onMessage(Arrival& arrival) {
  const auto kind = static_cast<Kind>(arrival.handler);
  if (kind < Kind::Reply) {
    if (Status status = onRequest(kind, arrival); !status) arrival.refuse(status.error());
    return;
  }
  const Peer* peer = Peer::of(arrival.connection);
  if (peer == nullptr) return;
  if (kind == Kind::Release) {
    if (const Rc<Target> target = find(targets_, *peer))
      target->onRelease(ByteReader(arrival.header).read<Name>());
  } else if (const Rc<Initiator> initiator = find(initiators_, *peer)) {
    if (kind == Kind::Reply) return initiator->onReply(arrival);
    initiator->onRecall(ByteReader(arrival.header).read<Name>());
  }
}

// The key is all the permission that a peer needs, whichever side dialled.
Status RemoteAccess::onRequest(Kind kind, Arrival& arrival) {
  if (!arrival.connection.trust()) return arrival.connection.trust();
  ByteReader reader(arrival.header);
  const auto request = reader.read<Request>();
  if (kind == Kind::Atomic && request.operation > Atomic::CompareSwap)
    return Error(ErrorCode::Unimplemented, "the peer does not know this atomic operation");
  if (!reader.ok() || arrival.payloadBytes != (kind == Kind::Put ? request.sizeBytes : 0) ||
      (kind == Kind::Atomic && !isValidAtomic(request)))
    return Error(ErrorCode::Protocol, "the request is malformed");
  const auto found = regions_.find(request.region.id);
  if (found == regions_.end() || !same(found->second->name(), request.region))
    return Error(ErrorCode::Stale, "the key names no region of the peer's");
  Region& region = *found->second;
  if (Status status = region.check(kind, request); !status) return status;
  return Rc(&findOrMake(targets_, core_.peerOf(arrival.connection)))->serve(region, kind, request, arrival);
}

}  // namespace errand::detail::rma
