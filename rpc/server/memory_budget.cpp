#include <errand/rpc/server/memory_budget.h>

#include <errand/transport/base/text.h>

namespace errand::detail {

Error MemoryBudget::Share::noEagerRoom() const {
  return {ErrorCode::Overloaded,
          concat("the calls that wait have used up their share of the peer's maxMemoryBytes (",
                 formatBytes(budget_.limitBytes_), ")")};
}

Status MemoryBudget::Share::check(const Claim& claim) const {
  if (claim.sizeBytes <= budget_.maxTransferBytes()) return {};
  return tooLarge(claim.sizeBytes, "three quarters of the peer's maxMemoryBytes", budget_.maxTransferBytes());
}

// If no fetched call can run, there is room for one, so that replies which nobody takes cannot stop all
// calls.
bool MemoryBudget::Share::fits(const Claim& claim) const {
  const uint64_t transferBytes = budget_.fetchedBytes_ + budget_.replyBytes_;
  const bool isOnlyOne = !heldBack_ && budget_.fetchedBytes_ == budget_.heldBackBytes_;
  return (fetchedBytes_ == 0 || fetchedBytes_ + claim.sizeBytes <= budget_.shareBytes_) &&
         (isOnlyOne || transferBytes + claim.sizeBytes <= budget_.maxTransferBytes()) && claim.fitsItsActor();
}

void MemoryBudget::Share::grant(const Claim& claim) {
  fetchedBytes_ += claim.sizeBytes;
  budget_.fetchedBytes_ += claim.sizeBytes;
  if (heldBack_) budget_.heldBackBytes_ += claim.sizeBytes;
}

void MemoryBudget::Share::wait(Claim& claim) {
  claims_.pushBack(claim);
  if (!linked()) budget_.waiting_.pushBack(*this);
}

void MemoryBudget::Share::giveBack(const Claim& claim) {
  fetchedBytes_ -= claim.sizeBytes;
  budget_.fetchedBytes_ -= claim.sizeBytes;
  if (heldBack_) budget_.heldBackBytes_ -= claim.sizeBytes;
  budget_.onReturned();
}

void MemoryBudget::Share::setHeldBack(bool heldBack) {
  if (std::exchange(heldBack_, heldBack) == heldBack) return;
  heldBack ? budget_.heldBackBytes_ += fetchedBytes_ : budget_.heldBackBytes_ -= fetchedBytes_;
  budget_.onReturned();
}

void MemoryBudget::Share::withdraw(Claim& claim) {
  claim.unlink();
  // The next may be smaller.
  budget_.onReturned();
}

void MemoryBudget::Share::takeForReply(uint64_t sizeBytes) {
  replyBytes_ += sizeBytes;
  budget_.replyBytes_ += sizeBytes;
}

void MemoryBudget::Share::giveForReply(uint64_t sizeBytes) {
  replyBytes_ -= sizeBytes;
  budget_.replyBytes_ -= sizeBytes;
  budget_.onReturned();
}

bool MemoryBudget::Share::repliesMustWait(Job& onRoom) {
  if (replyBytes_ < budget_.shareBytes_ &&
      budget_.fetchedBytes_ + budget_.replyBytes_ < budget_.maxTransferBytes())
    return false;
  onRoom_ = &onRoom;
  if (!linked()) budget_.waiting_.pushBack(*this);
  return true;
}

void MemoryBudget::Share::retry() {
  if (Job* job = std::exchange(onRoom_, nullptr)) budget_.loop_.post(*job);
  if (claims_.empty()) return;
  Claim& claim = *claims_.front();
  // One at a time, so that connections take turns; and last, since the claim may destroy this.
  budget_.waiting_.pushBack(*this);
  if (!fits(claim)) return;
  claim.unlink();
  grant(claim);
  budget_.onReturned();
  claim.onGranted();
}

void MemoryBudget::onReturned() {
  if (!waiting_.empty()) loop_.post(*this);
}

void MemoryBudget::run() {
  List<Share> shares;
  shares.takeAll(waiting_);
  while (Share* share = shares.popFront()) share->retry();
}

}  // namespace errand::detail
