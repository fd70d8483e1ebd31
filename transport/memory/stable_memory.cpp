#include <errand/transport/memory/stable_memory.h>

namespace errand::detail {
namespace {

uintptr_t beginOf(Bytes bytes) { return reinterpret_cast<uintptr_t>(bytes.data()); }
uintptr_t endOf(Bytes bytes) { return beginOf(bytes) + bytes.size(); }

}  // namespace

bool StableMemory::add(const Range& range) {
  const std::lock_guard lock(mutex_);
  const auto next = ranges_.lower_bound(range.bytes.data());
  if (next != ranges_.end() && beginOf(next->second.bytes) < endOf(range.bytes)) return false;
  if (next != ranges_.begin() && endOf(std::prev(next)->second.bytes) > beginOf(range.bytes)) return false;
  ranges_.emplace_hint(next, range.bytes.data(), range);
  return true;
}

void StableMemory::remove(const std::byte* start) {
  const std::lock_guard lock(mutex_);
  if (ranges_.erase(start) == 0) return;
  for (Observer* observer : observers_) observer->onGone(start);
}

void StableMemory::observe(Observer& observer) {
  const std::lock_guard lock(mutex_);
  observers_.push_back(&observer);
}

void StableMemory::forget(Observer& observer) {
  const std::lock_guard lock(mutex_);
  std::erase(observers_, &observer);
}

const StableMemory::Range* StableMemory::find(Bytes bytes) const {
  const auto after = ranges_.upper_bound(bytes.data());
  if (after == ranges_.begin()) return nullptr;
  const Range& range = std::prev(after)->second;
  return endOf(bytes) <= endOf(range.bytes) ? &range : nullptr;
}

}  // namespace errand::detail
