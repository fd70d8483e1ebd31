#include <errand/transport/rdma/pools.h>

#include <errand/transport/base/text.h>

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>

namespace errand::detail {

Status SlotPool::growTo(size_t slots) {
  while (size() < slots) {
    auto pages = Mapping::anonymous(kSlabSlots * Slot::kBytes);
    if (!pages) return pages.error();
    // A fork would otherwise copy these pages or, on an old kernel, part them from the device.
    if (madvise(pages->data(), pages->size(), MADV_DONTFORK) != 0) return systemError("madvise", errno);
    auto region = memory_.pin({pages->data(), pages->size()}, memory_.accessFor({.writable = true}));
    if (!region) return region.error();
    Slab& slab = slabs_.emplace_back(Slab{*std::move(pages), *std::move(region), {}});
    for (size_t i = 0; i < kSlabSlots; ++i) {
      slab.slots[i] = {slab.pages.data() + i * Slot::kBytes, slab.region->localKey()};
      free_.push_back(&slab.slots[i]);
    }
  }
  return {};
}

ReceivePool::ReceivePool(MemoryDomain& memory, uint32_t capacity, Mode mode)
    : slots_(memory),
      mode_(mode),
      capacity_(capacity),
      minWindow_(mode == Mode::Shared           ? 2
                 : mode == Mode::Oversubscribed ? 8
                                                : SlotPool::kSlabSlots - 2),
      maxExtra_(mode == Mode::PerLink ? 0 : std::min(capacity / 4, 1024U)),
      spare_(mode == Mode::PerLink ? 0 : kBatch),
      maxLinks_(std::max(
          1U, (mode == Mode::Oversubscribed ? capacity / 4 : capacity - spare_) / buffersPerLink())) {}

Status ReceivePool::join() {
  const uint32_t more = mode_ == Mode::Oversubscribed && links_ >= maxLinks_ ? 0 : buffersPerLink();
  if (promised() + more > capacity_) {
    return Error(ErrorCode::Overloaded, concat("all ", capacity_, " receive buffers are in use"));
  }
  if (Status status = provide(more); !status) return status;
  ++links_;
  share();
  return {};
}

void ReceivePool::leave(uint32_t window) {
  --links_;
  extra_ -= window - minWindow_;
  share();
}

uint32_t ReceivePool::widen(uint32_t window, uint32_t wanted) {
  wanted = std::min(wanted, fairWindow_);
  if (wanted <= window) return window;
  const uint32_t more = std::min({wanted - window, maxExtra_ - extra_, capacity_ - promised()});
  if (!provide(more)) return window;
  extra_ += more;
  return window + more;
}

bool ReceivePool::trySetAside() {
  if (setAside_ >= maxExtra_ || promised() >= capacity_ || !provide(1)) return false;
  ++setAside_;
  return true;
}

void ReceivePool::share() {
  // With very many links, a few that are busy should still get windows worth having.
  constexpr uint32_t kMostSharers = 32;
  fairWindow_ = std::min(kMaxWindow, minWindow_ + maxExtra_ / std::clamp(links_, 1U, kMostSharers));
}

Status ReceivePool::provide(uint32_t more) {
  const Status grown = slots_.growTo(promised() + more);
  const Status posted = mode_ == Mode::PerLink ? Status() : refill();
  return grown ? posted : grown;
}

Status ReceivePool::refill() {
  if (slots_.free().empty()) return {};
  Status status = path_->postReceives(slots_.free());
  slots_.free().clear();
  return status;
}

}  // namespace errand::detail
