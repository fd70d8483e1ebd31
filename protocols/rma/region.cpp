#include <errand/protocols/rma/region.h>

#include <errand/protocols/rma/notice.h>
#include <errand/protocols/rma/remote_access.h>
#include <errand/transport/base/text.h>

namespace errand::detail::rma {

Grant::Grant(Target& target, Region& region, Rights rights)
    : target_(target), region_(region), device_(target.connection().link().limits().device) {
  Link& link = target.connection().link();
  const MutableBytes bytes = region.bytes();
  if (rights != 0 && !bytes.empty() && link.remoteRegions() != nullptr)
    native_ = link.remoteRegions()->exposeRegion(bytes, rights);
  if (!native_) return;
  terms_ = {native_->key, bytes.size(), rights,
            (rights & kMayUpdateAtomically) != 0 ? link.limits().atomics : uint16_t{0},
            static_cast<uint32_t>(reinterpret_cast<uintptr_t>(bytes.data()) % 8)};
}

Grant::~Grant() = default;

void Grant::recall() {
  if (std::exchange(recalled_, true)) return;
  Loop& loop = target_.loop();
  loop.startTimer(*this, loop.options().graceTime);
  sendNotice(target_.connection(), Kind::Recall, region_.name());
}

void Grant::end() {
  const Rc<Region> region(&region_);
  target_.forgetGrant(region->name());
  region->onGrantGone();
}

class Region::Revocation : public MessagingOperation, public Listed<Revocation> {
 public:
  Revocation(Scheduler* scheduler, Region& region) : MessagingOperation(scheduler), region_(&region) {}
  void cancel(const Error&, Urgency) override { region_->revokeNow(); }

 private:
  const Rc<Region> region_;
};

Region::Region(MessengerCore& core, MutableBytes bytes, const ExposeOptions& options)
    : core_(core),
      scheduler_(&core.scheduler()),
      bytes_(bytes),
      rights_((options.read ? kMayRead : 0) | (options.write ? kMayWrite : 0) |
              (options.atomics ? kMayUpdateAtomically : 0)),
      name_(RemoteAccess::of(core).add(*this)),
      nativeAtomics_(options.nativeAtomics) {}

Region::~Region() = default;

Status Region::check(Kind kind, const Request& request) const {
  if (kind == Kind::Grant) return {};
  if ((rights_ & rightFor(kind)) == 0) {
    const char* right = kind == Kind::Put ? "write" : kind == Kind::Get ? "read" : "atomics";
    return Error(ErrorCode::PermissionDenied, concat("the region was exposed without ", right));
  }
  if (!within(request, bytes_.size())) {
    return Error(ErrorCode::InvalidArgument, concat(request.sizeBytes, " bytes at offset ", request.offset,
                                                    " lie outside the region of ", bytes_.size(), " bytes"));
  }
  if (kind == Kind::Atomic &&
      (reinterpret_cast<uintptr_t>(bytes_.data()) + request.offset) % request.sizeBytes != 0) {
    return Error(ErrorCode::InvalidArgument, concat("the word at offset ", request.offset,
                                                    " is not aligned to ", request.sizeBytes, " bytes"));
  }
  return {};
}

const Grant* Region::grantWithAtomics() const {
  for (const Grant& grant : grants_) {
    if (grant.terms().atomics != 0) return &grant;
  }
  return nullptr;
}

std::unique_ptr<Grant> Region::grant(Target& target) {
  const LinkLimits& limits = target.connection().link().limits();
  const Grant* other = nativeAtomics_ ? grantWithAtomics() : nullptr;
  const bool atomics =
      nativeAtomics_ && limits.atomics != 0 && (other == nullptr || other->device() == limits.device);
  auto grant = std::make_unique<Grant>(target, *this, atomics ? rights_ : rights_ & ~kMayUpdateAtomically);
  grants_.pushBack(*grant);
  return grant;
}

void Region::update(Service& service) {
  if (std::exchange(nativeAtomics_, false)) {
    for (Grant& grant : grants_) {
      if (grant.terms().atomics != 0) grant.recall();
    }
    if (grantWithAtomics() != nullptr) return updates_.pushBack(service);
  }
  if (!updates_.empty()) return updates_.pushBack(service);
  service.update();
}

void Region::onGrantGone() {
  if (!updates_.empty() && grantWithAtomics() == nullptr) {
    while (Service* service = updates_.popFront()) service->update();
  }
  onUserGone();
}

void Region::onUserGone() {
  if (!users_.empty() || !grants_.empty()) return;
  while (Revocation* revocation = revocations_.popFront()) revocation->finish();
}

void Region::makeStale() {
  RemoteAccess::of(core_).remove(name_);
  for (Grant& grant : grants_) grant.recall();
}

Future<> Region::revoke() {
  if (scheduler_->inForkedChild()) return failedFuture<void>(core_.scheduler(), forkedChildError());
  makeStale();
  if (users_.empty() && grants_.empty()) return {core_.scheduler(), {}};
  auto revocation = makeOperation<Revocation>(&core_.scheduler(), *this);
  revocations_.pushBack(*revocation);
  core_.track(*revocation);
  revocation->expireAfter(core_.loop().options().graceTime);
  return Future<>(std::move(revocation));
}

void Region::revokeNow() {
  // A child leaks it, as it does the worker, so that no destructor reaches the parent's device.
  if (scheduler_->inForkedChild()) return retain();
  makeStale();
  // The sooner the recalls leave, the less likely it is that a peer uses a key that has gone.
  if (!grants_.empty() && !core_.loop().inTurn()) core_.loop().flush();
  while (Service* service = updates_.popFront()) service->stop();
  while (Service* service = users_.popFront()) service->stop();
  while (Grant* grant = grants_.popFront()) grant->end();
  onUserGone();
}

}  // namespace errand::detail::rma
