#include <errand/transport/local/in_process_link.h>

namespace errand::detail {

class InProcessLink::OfferGrant final : public MemoryGrant {
 public:
  OfferGrant(Offers& offers, uint64_t token) : offers_(offers) { key.token = token; }
  ~OfferGrant() override {
    decltype(offers_.byToken)::node_type offer;  // Its owner's destructor runs outside the lock.
    const std::lock_guard lock(offers_.mutex);
    offer = offers_.byToken.extract(key.token);
  }

 private:
  Offers& offers_;
};

InProcessLink::InProcessLink(Loop& loop, Offers& own, Offers& peers)
    : loop_(loop), ownOffers_(own), peersOffers_(peers) {
  // Copying is work that the loop does itself, so this bounds a turn.
  limits_.maxReadBytes = 1 << 20;
  limits_.rendezvousBytes = 16 << 10;
}

std::unique_ptr<MemoryGrant> InProcessLink::expose(const Exposure& exposure,
                                                   std::vector<RemoteRegion>& regions) {
  if (exposure.device != nullptr) return nullptr;
  auto grant = std::make_unique<OfferGrant>(ownOffers_, ++lastToken_);
  // The peer is this process, so a key can be a plain address.
  for (const Bytes piece : exposure.pieces.first(std::min(exposure.pieces.size(), exposure.maxRegions)))
    regions.push_back({piece.size(), {reinterpret_cast<uintptr_t>(piece.data()), lastToken_, 0}});
  const std::lock_guard lock(ownOffers_.mutex);
  ownOffers_.byToken[lastToken_] = exposure.owner != nullptr ? *exposure.owner : SharedBuffer();
  return grant;
}

void InProcessLink::read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) {
  reads_.push_back({key.token, reinterpret_cast<const std::byte*>(key.address + offset), into, &completion});
}

std::optional<SharedBuffer> InProcessLink::borrow(const RemoteKey& key, size_t sizeBytes) {
  const std::lock_guard lock(peersOffers_.mutex);
  const auto found = peersOffers_.byToken.find(key.token);
  if (found == peersOffers_.byToken.end() || found->second.size() == 0) return std::nullopt;
  loop_.counters().bytesBorrowed += sizeBytes;
  return found->second;
}

void InProcessLink::abandon(Completion& completion) {
  std::erase_if(reads_, [&](const Read& read) { return read.completion == &completion; });
}

void InProcessLink::close() {
  closed_ = true;
  reads_.clear();
}

void InProcessLink::finishOneRead() {
  if (reads_.empty()) return;
  const Read read = reads_.front();
  reads_.pop_front();
  read.completion->onComplete(copy(read));
}

Status InProcessLink::copy(const Read& read) {
  const std::lock_guard lock(peersOffers_.mutex);
  const auto found = peersOffers_.byToken.find(read.token);
  if (found == peersOffers_.byToken.end()) return Error(ErrorCode::Cancelled, "the sender withdrew the data");
  copyBytes(read.into.data(), {read.from, read.into.size()});
  loop_.counters().bytesMapped += read.into.size();
  return {};
}

}  // namespace errand::detail
