#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

namespace errand::detail::stock {

/// Entries whose ids this side chooses. Ids stay low, as the protocol asks, and entries never move.
template <class Entry>
class IdTable {
 public:
  size_t size() const { return entries_.size() - vacant_.size(); }
  /// One more than the highest id that has been used.
  uint32_t end() const { return entries_.size(); }

  uint32_t add(Entry entry) {
    if (vacant_.empty()) {
      entries_.emplace_back(std::move(entry));
      return end() - 1;
    }
    const uint32_t id = vacant_.back();
    vacant_.pop_back();
    entries_[id].emplace(std::move(entry));
    return id;
  }

  Entry* find(uint32_t id) { return id < entries_.size() && entries_[id] ? &*entries_[id] : nullptr; }

  /// The entry is destroyed only once it has left, since that may use the table.
  Entry take(uint32_t id) {
    Entry entry = std::move(*entries_[id]);
    entries_[id].reset();
    vacant_.push_back(id);
    return entry;
  }

 private:
  std::deque<std::optional<Entry>> entries_;
  std::vector<uint32_t> vacant_;
};

}  // namespace errand::detail::stock
