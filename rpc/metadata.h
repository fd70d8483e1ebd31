#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace errand {

/// Named values that travel with a call or a reply. Both may hold any bytes, and keys are compared exactly.
class Metadata {
 public:
  /// What one call or reply can carry: the keys, the values, and 4 bytes for each pair.
  static constexpr size_t kMaxBytes = 2000;

  /// Replaces any value that the key had.
  void set(std::string_view key, std::string_view value) {
    for (auto& entry : entries_) {
      if (entry.first != key) continue;
      entry.second = value;
      return;
    }
    entries_.emplace_back(key, value);
  }

  /// Valid until the next `set`.
  std::optional<std::string_view> get(std::string_view key) const {
    for (const auto& entry : entries_) {
      if (entry.first == key) return entry.second;
    }
    return std::nullopt;
  }

  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<std::pair<std::string, std::string>> entries_;
};

}  // namespace errand
