// The public functions of remote memory, those of Messenger and Endpoint among them.
#include <errand/protocols/remote_memory.h>

#include <errand/protocols/payload/checks.h>
#include <errand/protocols/rma/initiator.h>
#include <errand/protocols/rma/region.h>
#include <errand/protocols/rma/remote_access.h>

namespace errand {

using namespace detail;

namespace {

template <class T>
Future<T> issue(Peer& peer, const rma::WorkRequest& work) {
  const auto fail = [&](const Error& error) {
    return failedFuture<T>(peer.scheduler(), rma::describe(work.kind, peer, error));
  };
  if (work.kind == rma::Kind::Atomic && !isValidAtomic(work.request))
    return fail(Error(ErrorCode::InvalidArgument, "the operation is unknown, or its width is not 4 or 8"));
  if (!peer.canSend()) return fail(peer.whyNotSend());
  rma::Initiator& initiator = rma::RemoteAccess::of(peer.core()).initiatorFor(peer);
  if (Status status = initiator.checkRoom(); !status) return fail(status.error());
  auto operation = makeOperation<rma::RemoteOperation>(&peer.scheduler(), initiator, work);
  initiator.enqueue(*operation);
  return Future<T>(std::move(operation));
}

rma::WorkRequest workFor(const rma::Name& region, uint64_t offset, const Atomic& update) {
  const uint64_t mask = update.widthBytes == 4 ? UINT32_MAX : UINT64_MAX;
  return {rma::Kind::Atomic,
          {0, region, offset, update.widthBytes, update.operation, update.operand & mask,
           update.expected & mask}};
}

}  // namespace

Future<> Endpoint::put(const MemoryKey& key, uint64_t offset, const Source& from) const {
  return issue<void>(Peer::of(*this), {rma::Kind::Put, {0, key.name_, offset, from.size()}, from});
}

Future<> Endpoint::get(const MemoryKey& key, uint64_t offset, const Destination& into) const {
  return issue<void>(Peer::of(*this), {rma::Kind::Get, {0, key.name_, offset, into.size()}, {}, into});
}

Future<> Endpoint::atomic(const MemoryKey& key, uint64_t offset, const Atomic& update) const {
  return issue<void>(Peer::of(*this), workFor(key.name_, offset, update));
}

Future<uint64_t> Endpoint::fetchAtomic(const MemoryKey& key, uint64_t offset, const Atomic& update) const {
  return issue<uint64_t>(Peer::of(*this), workFor(key.name_, offset, update));
}

void Endpoint::fence() const {
  Peer& peer = Peer::of(*this);
  if (peer.canSend()) rma::RemoteAccess::of(peer.core()).initiatorFor(peer).fence();
}

Future<> Endpoint::flush() const {
  Peer& peer = Peer::of(*this);
  if (!peer.canSend())
    return failedFuture<void>(peer.scheduler(), rma::describeFlush(peer, peer.whyNotSend()));
  return rma::RemoteAccess::of(peer.core()).initiatorFor(peer).flush();
}

Result<ExposedMemory> Messenger::expose(MutableBytes bytes, const ExposeOptions& options) {
  if (Status status = rma::RemoteAccess::of(messenger_).checkExpose(options); !status) return status.error();
  if (!checkHostMemory(messenger_.loop(), Source(bytes)))
    return Error(ErrorCode::InvalidArgument, "the memory is of the wrong kind: a GPU's cannot be exposed");
  ExposedMemory memory;
  memory.region_ = Rc<Counted>(new rma::Region(messenger_, bytes, options));
  return memory;
}

ExposedMemory& ExposedMemory::operator=(ExposedMemory&& other) noexcept {
  ExposedMemory old(std::move(other));
  std::swap(region_, old.region_);
  return *this;
}

ExposedMemory::~ExposedMemory() {
  if (region_) static_cast<rma::Region&>(*region_).revokeNow();
}

rma::Region& ExposedMemory::region() const {
  if (!region_) raiseMisuse("this handle exposes no memory");
  return static_cast<rma::Region&>(*region_);
}

MemoryKey ExposedMemory::key() const { return {region().name(), region().bytes().size()}; }
Future<> ExposedMemory::revoke() { return region().revoke(); }

}  // namespace errand
