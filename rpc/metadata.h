#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace errand {
namespace detail {
struct MetadataAccess;
}  // namespace detail

/// Named values that travel with a call or a reply. Both may hold any bytes, and keys are compared exactly.
class Metadata {
 public:
  /// What one call or reply can carry: the keys, the values, and 4 bytes for each pair.
  static constexpr size_t kMaxBytes = 2000;

  Metadata() = default;
  Metadata(const Metadata& other) : entries_(other.begin(), other.end()), size_(other.size_) {}
  Metadata(Metadata&& other) noexcept : entries_(std::move(other.entries_)), size_(std::exchange(other.size_, 0)) {}
  Metadata& operator=(Metadata other) noexcept {
    entries_.swap(other.entries_);
    size_ = other.size_;
    return *this;
  }

  /// Replaces any value that the key had.
  void set(std::string_view key, std::string_view value);
  /// Valid until the next `set`.
  std::optional<std::string_view> get(std::string_view key) const;

  bool empty() const { return size_ == 0; }
  /// Pairs of a key and a value, in the order in which they were first set.
  std::vector<std::pair<std::string, std::string>>::const_iterator begin() const { return entries_.begin(); }
  std::vector<std::pair<std::string, std::string>>::const_iterator end() const { return begin() + static_cast<ptrdiff_t>(size_); }

 private:
  friend struct detail::MetadataAccess;

  // Those past `size_` are left from earlier calls, and kept for their memory.
  std::vector<std::pair<std::string, std::string>> entries_;
  size_t size_ = 0;
};

}  // namespace errand
