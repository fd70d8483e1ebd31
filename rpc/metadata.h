#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

namespace errand {
namespace detail {
struct MetadataAccess;
}  // namespace detail

/// Named values that travel with a call or a reply. Both may hold any bytes, and keys are compared exactly.
class Metadata {
 public:
  /// What one call or reply can carry: the keys, the values, and 4 bytes for each pair.
  static constexpr size_t kMaxBytes = 2000;

  /// Gives pairs of a key and a value, which are valid until the next `set`.
  class Iterator {
   public:
    using value_type = std::pair<std::string_view, std::string_view>;
    using difference_type = std::ptrdiff_t;
    using iterator_category = std::input_iterator_tag;
    using reference = const value_type&;
    using pointer = const value_type*;

    Iterator() = default;
    reference operator*() const { return entry_; }
    pointer operator->() const { return &entry_; }
    Iterator& operator++() { return *this = {entry_.second.data() + entry_.second.size(), end_}; }
    Iterator operator++(int) { return std::exchange(*this, ++Iterator(*this)); }
    bool operator==(const Iterator& other) const { return at_ == other.at_; }

   private:
    friend class Metadata;
    Iterator(const char* at, const char* end);

    const char* at_ = nullptr;
    const char* end_ = nullptr;
    value_type entry_;
  };

  Metadata() = default;
  Metadata(const Metadata& other);
  Metadata(Metadata&& other) noexcept { swap(other); }
  Metadata& operator=(Metadata other) noexcept {
    swap(other);
    return *this;
  }

  /// Replaces any value that the key had. Throws if the key and the value together pass 65,535 bytes.
  void set(std::string_view key, std::string_view value);
  /// Valid until the next `set`.
  std::optional<std::string_view> get(std::string_view key) const;

  bool empty() const { return size_ == 0; }
  Iterator begin() const { return {bytes_.get(), bytes_.get() + size_}; }
  Iterator end() const { return {bytes_.get() + size_, bytes_.get() + size_}; }

 private:
  friend struct detail::MetadataAccess;

  void swap(Metadata& other) noexcept {
    bytes_.swap(other.bytes_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  // As it goes on the wire. A node uses the memory again for a later call.
  std::unique_ptr<char[]> bytes_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace errand
