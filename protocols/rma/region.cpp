#include <errand/protocols/rma/region.h>

#include <errand/protocols/rma/notice.h>
#include <errand/protocols/rma/remote_access.h>
#include <errand/transport/base/text.h>

namespace errand::detail::rma {
namespace {

// Pinning a step stops the loop for a millisecond or two. Only regions of gigabytes need larger ones.
constexpr uint64_t kStepBytes = 16 << 20;
// A link may cut a step in two.
constexpr uint64_t kMaxSteps = kMaxKeysOfGrant / 2 - 1;

}  // namespace

Grant::Grant(Target& target, Region& region, Rights rights)
    : target_(target),
      region_(region),
      rights_(rights),
      device_(target.connection().link().limits().device) {}

Grant::~Grant() {
  if (revoking_ > 0 && target_.connection().status()) target_.connection().link().abandon(*this);
}

const Name& Grant::region() const { return region_.name(); }

void Grant::start(Service& service) {
  asker_ = &service;
  addKeys();
}

// False if that was the last.
bool Grant::addKey() {
  Link& link = target_.connection().link();
  const MutableBytes whole = region_.bytes();
  const MutableBytes rest = whole.subspan(coveredBytes_);
  if (rights_ == 0 || rest.empty() || link.remoteRegions() == nullptr) return false;
  // Steps meet between words.
  const uint64_t stepBytes = std::max(kStepBytes, roundUp(whole.size() / kMaxSteps, 8));
  const uint32_t misalignment = reinterpret_cast<uintptr_t>(rest.data()) % 8;
  const MutableBytes step = rest.size() <= stepBytes ? rest : rest.first(stepBytes - misalignment);
  auto native = link.remoteRegions()->exposeRegion(step, rights_);
  if (!native) return false;
  const RemoteRegion part{std::min<uint64_t>(native->sizeBytes, step.size()), native->key};
  natives_.push_back(std::move(native));
  if (coveredBytes_ == 0) {
    terms_ = {part.key, part.sizeBytes, rights_,
              (rights_ & kMayUpdateAtomically) != 0 ? link.limits().atomics : uint16_t{0}, misalignment};
  } else {
    furtherKeys_.push_back(part);
  }
  coveredBytes_ += part.sizeBytes;
  return coveredBytes_ < whole.size() && natives_.size() < kMaxKeysOfGrant;
}

void Grant::addKeys() {
  try {
    while (addKey()) {
      if (target_.loop().turnIsOver()) return target_.loop().post(adding_);
    }
  } catch (const std::bad_alloc&) {
    // Messages reach the rest.
  }
  std::exchange(asker_, nullptr)->grant(terms_, std::move(furtherKeys_));
}

void Grant::answerWithNoKey() {
  adding_.unlink();
  if (asker_ != nullptr) std::exchange(asker_, nullptr)->grant({}, {});
}

void Grant::recall() {
  if (std::exchange(recalled_, true)) return;
  answerWithNoKey();
  Loop& loop = target_.loop();
  loop.startTimer(grace_, loop.options().graceTime);
  sendNotice(target_.connection(), Kind::Recall, region_.name());
}

void Grant::release() {
  answerWithNoKey();
  if (!std::exchange(recalled_, true)) target_.loop().startTimer(grace_, target_.loop().options().graceTime);
  for (const auto& native : natives_) revoking_ += native->startRevoking(*this) ? 1 : 0;
  if (revoking_ == 0) end();
}

void Grant::onComplete(const Status&) {
  if (--revoking_ == 0) end();
}

void Grant::end() {
  const Rc<Region> region(&region_);
  target_.forget(*this);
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
