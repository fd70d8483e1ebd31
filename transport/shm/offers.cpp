#include <errand/transport/shm/offers.h>

#include <errand/transport/memory/buffer_pool.h>
#include <errand/transport/shm/device_exports.h>

namespace errand::detail {

class ShmOffers::Offer final : public MemoryGrant {
 public:
  Offer(ShmOffers& offers, SharedBuffer buffer) : offers_(offers), buffer_(std::move(buffer)) {}
  ~Offer() override { offers_.withdraw(OfferToken::unpack(key.token), std::move(buffer_)); }

 private:
  ShmOffers& offers_;
  SharedBuffer buffer_;
};

ShmOffers::~ShmOffers() {
  collectReturns();
  for (const Loan& loan : loans_) {
    loop_.buffers().retire(loan.buffer.data());
    BufferAccess::retirePage(loan.buffer);
  }
}

std::unique_ptr<MemoryGrant> ShmOffers::expose(const Exposure& exposure, std::vector<RemoteRegion>& regions) {
  // Another user reads nothing, and has no need to learn addresses.
  if (!session_->sameUser) return nullptr;
  if (vacantSlots_.empty()) {
    if (slotsUsed_ == kShmOfferSlots) return nullptr;
    vacantSlots_.push_back(static_cast<uint16_t>(slotsUsed_++));
  }
  // Loans can last for ever, so they get only half of the slots.
  const bool lendable = exposure.owner != nullptr && loop_.buffers().arenaOffset(exposure.pieces[0]) &&
                        slotsUsed_ - vacantSlots_.size() < kShmOfferSlots / 2;
  const OfferToken token{++generation_ & (UINT64_MAX >> 16), vacantSlots_.back(), lendable};
  SharedBuffer kept = lendable ? *exposure.owner : SharedBuffer();
  if (exposure.device != nullptr) {
    kept = exportDevicePieces(loop_, exposure, token.pack(), regions);
    if (kept.size() == 0) return nullptr;
  } else {
    for (const Bytes piece : exposure.pieces.first(std::min(exposure.pieces.size(), exposure.maxRegions))) {
      const auto offset = loop_.buffers().arenaOffset(piece);
      regions.push_back(
          {piece.size(),
           {reinterpret_cast<uintptr_t>(piece.data()), token.pack(), offset ? *offset + 1 : 0}});
    }
  }
  auto offer = std::make_unique<Offer>(*this, std::move(kept));
  vacantSlots_.pop_back();
  offer->key.token = token.pack();
  session_->own().offers[token.slot].store(token.word(OfferToken::kOffered), std::memory_order_release);
  return offer;
}

void ShmOffers::withdraw(OfferToken token, SharedBuffer buffer) {
  uint64_t word = token.word(OfferToken::kOffered);
  session_->own().offers[token.slot].compare_exchange_strong(word, token.word(OfferToken::kVacant));
  // Whatever the owner writes to the memory next comes after the withdrawal.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (token.lendable && word == token.word(OfferToken::kBorrowed)) {
    loans_.push_back({token, std::move(buffer)});
  } else {
    vacantSlots_.push_back(static_cast<uint16_t>(token.slot));
  }
}

void ShmOffers::collectReturns() {
  returnsSeen_ = session_->own().returns.load();
  std::erase_if(loans_, [&](const Loan& loan) {
    if (session_->own().offers[loan.token.slot].load() == loan.token.word(OfferToken::kBorrowed))
      return false;
    vacantSlots_.push_back(static_cast<uint16_t>(loan.token.slot));
    return true;
  });
}

}  // namespace errand::detail
