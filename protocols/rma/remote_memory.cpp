// The public functions of remote memory, those of Worker and Endpoint among them.
#include <errand/protocols/remote_memory.h>

#include <errand/protocols/rma/initiator.h>
#include <errand/protocols/rma/region.h>

namespace errand {

using namespace detail;

namespace {

template <class T>
Future<T> issue(Peer& peer, const rma::Order& order) {
  const auto fail = [&](const Error& error) {
    return failedFuture<T>(peer.core(), rma::describe(order.kind, peer, error));
  };
  if (order.kind == rma::Kind::Atomic && !isValidAtomic(order.request))
    return fail(Error(ErrorCode::InvalidArgument, "the operation is unknown, or its width is not 4 or 8"));
  if (!peer.canSend()) return fail(peer.whyNotSend());
  rma::Initiator& initiator = peer.core().remoteAccess().initiatorFor(peer);
  if (Status status = initiator.checkRoom(); !status) return fail(status.error());
  const auto flight = makeFlight<rma::Issued<T>>(peer.core(), initiator, order);
  initiator.enqueue(flight->operation);
  return Future<T>(*flight);
}

rma::Order orderOf(const rma::Name& region, uint64_t offset, const Atomic& update) {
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
  return issue<void>(Peer::of(*this), orderOf(key.name_, offset, update));
}

Future<uint64_t> Endpoint::fetchAtomic(const MemoryKey& key, uint64_t offset, const Atomic& update) const {
  return issue<uint64_t>(Peer::of(*this), orderOf(key.name_, offset, update));
}

void Endpoint::fence() const {
  Peer& peer = Peer::of(*this);
  if (peer.canSend()) peer.core().remoteAccess().initiatorFor(peer).fence();
}

Future<> Endpoint::flush() const {
  Peer& peer = Peer::of(*this);
  if (!peer.canSend()) return failedFuture<void>(peer.core(), rma::describeFlush(peer, peer.whyNotSend()));
  return peer.core().remoteAccess().initiatorFor(peer).flush();
}

Result<ExposedMemory> Worker::expose(MutableBytes bytes, const ExposeOptions& options) {
  if (Status status = core_.remoteAccess().checkExpose(options); !status) return status.error();
  ExposedMemory memory;
  memory.region_ = Rc<Counted>(new rma::Region(core_, bytes, options));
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
