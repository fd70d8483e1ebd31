#include <errand/transport/rdma/grants.h>

#include <errand/transport/environment.h>

#include <algorithm>

namespace errand::detail {
namespace {

// A receiver's reads must span the rails, and a rail that opens meanwhile should soon get its share.
constexpr size_t kMinStripeBytes = Grants::kMinStripedBytes / 2;
constexpr size_t kMaxStripeBytes = 1 << 20;
constexpr size_t kMaxExposedBytes = 64 << 20;
constexpr size_t kMaxRegionKeyBytes = 1 << 30;

// A list of pieces that are smaller than this on average is copied sooner than each is registered.
constexpr size_t kMinRegisteredPieceBytes = 64 << 10;

}  // namespace

class Grants::Cursor {
 public:
  explicit Cursor(const Exposure& exposure) : device(exposure.device), rest_(exposure.pieces) {
    for (const Bytes piece : rest_) totalBytes += piece.size();
    worthRegistering = rest_.size() == 1 || totalBytes / rest_.size() >= kMinRegisteredPieceBytes;
  }

  bool done() const { return rest_.empty(); }
  Bytes here(size_t mostBytes) const {
    return rest_[0].subspan(offset_, std::min(mostBytes, rest_[0].size() - offset_));
  }
  void skip(size_t sizeBytes) {
    for (offset_ += sizeBytes; !done() && offset_ >= rest_[0].size(); rest_ = rest_.subspan(1))
      offset_ -= rest_[0].size();
  }

  DeviceKind* device;
  size_t totalBytes = 0;
  bool worthRegistering;

 private:
  std::span<const Bytes> rest_;
  size_t offset_ = 0;
};

class Grants::Grant final : public MemoryGrant, public Listed<Grant> {
 public:
  explicit Grant(Grants& owner) : owner_(owner) { owner.grants_.pushBack(*this); }
  ~Grant() override {
    if (!linked() || !revoking_) return;
    const auto found = std::ranges::find(owner_.revocations_, this, &Revocation::grant);
    if (found != owner_.revocations_.end()) found->grant = nullptr;
  }

  bool startRevoking(Completion& completion) override {
    if (!linked() || revoking_ || !hasWindow()) return false;
    owner_.revocations_.push_back({&completion, this});
    revoking_ = true;
    for (Part& part : parts) {
      part.region.reset();
      if (part.window && !part.window->gone()) part.window->startInvalidating();
    }
    return true;
  }

  bool hasWindow() const {
    return std::ranges::any_of(parts, [](const Part& part) { return part.window && !part.window->gone(); });
  }

  std::vector<Part> parts;

 private:
  Grants& owner_;
  bool revoking_ = false;
};

Grants::Grants(SendQueue& messages)
    : loop_(messages.context().loop()), ledger_(messages, loop_.environment().random()) {}

Binder* Grants::binderOf(SendQueue& sendQueue) const {
  return loop_.options().rdmaWindows ? sendQueue.queuePair().binder() : nullptr;
}

const RailView& Grants::nextRail(std::span<const RailView> rails, size_t sizeBytes) {
  const auto startOn = [&](const RailView& rail) { return std::max(clock_, busyUntil_[rail.number]); };
  const RailView& soonest = *std::ranges::min_element(rails, {}, startOn);
  clock_ = startOn(soonest);
  busyUntil_[soonest.number] = clock_ + sizeBytes / soonest.gigabits;
  return soonest;
}

Result<Grants::Part> Grants::registerFor(MemoryDomain& memory, Bytes bytes, DeviceKind* device, Rights rights,
                                         bool strict) {
  const uint64_t address = ledger_.addresses.take(bytes.data(), bytes.size());
  const int access = remoteAccessFor(rights) | memory.accessFor({allowsChange(rights), strict});
  auto region = device != nullptr ? memory.devices().pin(*device, bytes, access, address)
                                  : memory.pin(bytes, access, address);
  if (!region) return region.error();
  return Part{.key = {.address = address,
                      .remoteKey = (*region)->remoteKey(),
                      .rights = rights,
                      .sizeBytes = bytes.size()},
              .region = *std::move(region)};
}

// One key for the next bytes. It covers none if they are better left to a later call, or copied.
Result<Grants::Part> Grants::grantSome(SendQueue& through, Cursor cursor, size_t mostBytes,
                                       KernelAllowance& allowance) {
  MemoryDomain& memory = through.context().memory();
  const Bytes first = cursor.here(std::min(mostBytes, KernelAllowance::kStepBytes));
  // A dma-buf cannot be registered as one to bind windows to.
  const bool lasts =
      cursor.device != nullptr ? through.context().device().bindsAnyRegion() : memory.isStable(first);
  Binder* binder = lasts ? binderOf(through) : nullptr;
  std::vector<Pinned> pieces;
  while (binder != nullptr && !cursor.done() && mostBytes > 0 && pieces.size() < binder->maxPieces()) {
    const Bytes wanted = cursor.here(mostBytes);
    Pinned piece =
        pieces.empty() ? Pinned() : Pinned{pieces.back().region->cover(wanted), pieces.back().region};
    if (piece.bytes.empty() && cursor.device == nullptr) piece = memory.lasting(wanted, {}, allowance);
    if (piece.bytes.empty() && cursor.device != nullptr && (pieces.empty() || allowance.left())) {
      auto region = memory.devices().lasting(*cursor.device, wanted, allowance);
      if (!region && pieces.empty()) return region.error();
      if (region) piece = {wanted, *std::move(region)};
    }
    if (piece.bytes.empty()) break;
    cursor.skip(piece.bytes.size());
    mostBytes -= piece.bytes.size();
    pieces.push_back(std::move(piece));
  }
  if (!pieces.empty()) {
    if (auto window = binder->bind(std::move(pieces), kMayRead, ledger_, allowance)) {
      ++loop_.counters().rdmaBinds;
      return Part{window->key(), std::move(window)};
    }
  } else if (!allowance.left()) {
    return Part();
  }
  if (!cursor.worthRegistering) return Part();
  allowance.spend(first.size());
  return registerFor(memory, first, cursor.device, kMayRead, false);
}

Result<std::unique_ptr<MemoryGrant>> Grants::expose(const Exposure& exposure, std::span<const RailView> rails,
                                                    std::vector<RemoteRegion>& regions) {
  Cursor cursor(exposure);
  const bool striped = rails.size() > 1 && cursor.totalBytes >= kMinStripedBytes;
  const size_t stripeBytes = striped ? std::clamp(roundUp(cursor.totalBytes / rails.size(), pageBytes()),
                                                  kMinStripeBytes, kMaxStripeBytes)
                                     : kMaxExposedBytes;
  auto grant = std::make_unique<Grant>(*this);
  KernelAllowance allowance;
  Status status;
  // A stripe takes several keys if its pieces do.
  const RailView* rail = &rails[0];
  for (size_t exposedBytes = 0, stripeLeft = 0; !cursor.done() && grant->parts.size() < exposure.maxRegions &&
                                                exposedBytes < kMaxExposedBytes && allowance.left();) {
    if (stripeLeft == 0) {
      stripeLeft = std::min(stripeBytes, cursor.totalBytes - exposedBytes);
      if (striped) rail = &nextRail(rails, stripeLeft);
    }
    auto part = grantSome(*rail->sendQueue, cursor, stripeLeft, allowance);
    if (!part && rail != &rails[0]) {
      rail = &rails[0];
      KernelAllowance another;
      part = grantSome(*rail->sendQueue, cursor, stripeLeft, another);
    }
    status = part.status();
    if (!part || part->key.sizeBytes == 0) break;
    part->key.rail = rail->number;
    part->key.generation = rail->generation;
    cursor.skip(part->key.sizeBytes);
    exposedBytes += part->key.sizeBytes;
    stripeLeft -= part->key.sizeBytes;
    grant->parts.push_back(*std::move(part));
  }
  if (grant->parts.empty() && !status) return status.error();
  if (grant->parts.empty()) return std::unique_ptr<MemoryGrant>();
  regions.reserve(regions.size() + grant->parts.size());
  for (const Part& part : grant->parts)
    regions.push_back({part.key.sizeBytes, std::bit_cast<RemoteKey>(part.key)});
  return std::unique_ptr<MemoryGrant>(std::move(grant));
}

Result<std::unique_ptr<MemoryGrant>> Grants::exposeRegion(Bytes bytes, Rights rights) {
  MemoryDomain& memory = ledger_.messageQueue->context().memory();
  const MemoryDomain::Use use{.writable = allowsChange(rights), .strict = true};
  bytes = bytes.first(std::min(bytes.size(), kMaxRegionKeyBytes));
  auto grant = std::make_unique<Grant>(*this);
  if (Binder* binder = binderOf(*ledger_.messageQueue)) {
    KernelAllowance allowance;
    Pinned piece =
        bytes.size() <= KernelAllowance::kStepBytes ? memory.lasting(bytes, use, allowance) : Pinned();
    if (!piece.region) {
      auto region = memory.shared(bytes, use);
      if (!region) return region.error();
      piece = {bytes, *std::move(region)};
    }
    if (auto window = binder->bind({std::move(piece)}, rights, ledger_, allowance)) {
      ++loop_.counters().rdmaBinds;
      grant->parts.push_back({window->key(), std::move(window)});
    }
  }
  if (grant->parts.empty()) {
    auto part = registerFor(memory, bytes, nullptr, rights, true);
    if (!part) return part.error();
    grant->parts.push_back(*std::move(part));
  }
  grant->key = std::bit_cast<RemoteKey>(grant->parts[0].key);
  grant->sizeBytes = grant->parts[0].key.sizeBytes;
  return std::unique_ptr<MemoryGrant>(std::move(grant));
}

bool Grants::finishOldest() {
  const Revocation oldest = revocations_.front();
  if (oldest.grant != nullptr && oldest.grant->hasWindow()) return false;
  revocations_.erase(revocations_.begin());
  oldest.completion->onComplete({});
  return true;
}

void Grants::forget(const Completion& completion) {
  std::erase_if(revocations_,
                [&](const Revocation& revocation) { return revocation.completion == &completion; });
}

void Grants::endOn(uint8_t rail) {
  for (Grant& grant : grants_) {
    for (Part& part : grant.parts) {
      if (part.key.rail == rail) part = {};
    }
  }
}

void Grants::endAll(TimePoint deadline) {
  ledger_.deadline = deadline;
  revocations_.clear();
  while (Grant* grant = grants_.popFront()) grant->parts.clear();
}

}  // namespace errand::detail
