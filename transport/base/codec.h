// Reading and writing wire structs, which are little-endian and may be unaligned.
#pragma once

#include <errand/transport/base/types.h>

#include <bit>
#include <cstring>
#include <type_traits>
#include <vector>

namespace errand::detail {

static_assert(std::endian::native == std::endian::little);

/// Copies in pieces of 16 bytes, the last first. Given a larger piece in code that it takes for rare, g++
/// emits `rep movs`, which is slow to start.
template <size_t kSizeBytes>
[[gnu::always_inline]] inline void copyFixed(std::byte* to, const std::byte* from) {
  if constexpr (kSizeBytes > 16) copyFixed<kSizeBytes - 16>(to + 16, from + 16);
  std::memcpy(to, from, kSizeBytes < 16 ? kSizeBytes : 16);
}

/// memcpy that takes empty spans, and copies what fits in two cache lines without a call, from the end.
[[gnu::always_inline]] inline void copyBytes(std::byte* to, Bytes from) {
  const size_t size = from.size();
  const std::byte* source = from.data();
  const auto ends = [&]<size_t kHalf>() __attribute__((always_inline)) {
    copyFixed<kHalf>(to + size - kHalf, source + size - kHalf);
    copyFixed<kHalf>(to, source);
  };
  if (size == 0) return;
  if (size > 128 || size < 8) {
    std::memcpy(to, source, size);
  } else if (size > 96) {
    ends.operator()<64>();
  } else if (size > 64) {
    ends.operator()<48>();
  } else if (size > 32) {
    ends.operator()<32>();
  } else if (size > 16) {
    ends.operator()<16>();
  } else {
    ends.operator()<8>();
  }
}

/// Reads a number that a peer may be changing, so that the compiler cannot load it again after it has been
/// checked.
template <class T>
[[gnu::always_inline]] inline T loadOnce(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  __asm__("" : "+r"(value));
  return value;
}

/// Takes values off the front of untrusted bytes. Each is copied once, since a peer may be changing them.
/// Reading past the end yields zeros and clears `ok()`.
class ByteReader {
 public:
  explicit ByteReader(Bytes bytes) : rest_(bytes) {}

  template <class T>
  T read() {
    static_assert(std::is_trivially_copyable_v<T>);
    T value{};
    if (const Bytes bytes = take(sizeof value); !bytes.empty())
      std::memcpy(&value, bytes.data(), sizeof value);
    // Keeps the compiler from loading a field again after it has been checked.
    __asm__ volatile("" ::: "memory");
    return value;
  }

  Bytes take(size_t sizeBytes) {
    if (sizeBytes > rest_.size()) [[unlikely]] {
      ok_ = false;
      return rest_ = {};
    }
    const Bytes taken = rest_.first(sizeBytes);
    rest_ = rest_.subspan(sizeBytes);
    return taken;
  }

  /// Also skips the padding up to a multiple of 8.
  Bytes takePadded(size_t sizeBytes) {
    const Bytes taken = take(roundUp(sizeBytes, 8));
    return ok_ ? taken.first(sizeBytes) : taken;
  }

  Bytes rest() const { return rest_; }
  bool ok() const { return ok_; }

 private:
  Bytes rest_;
  bool ok_ = true;
};

/// Writes into memory that the caller has sized.
class ByteWriter {
 public:
  explicit ByteWriter(std::byte* at) : at_(at) {}

  template <class T>
  void write(const T& value) {
    static_assert(std::has_unique_object_representations_v<T>, "padding would leak memory to the peer");
    std::memcpy(at_, &value, sizeof value);
    at_ += sizeof value;
  }
  void put(Bytes bytes) {
    copyBytes(at_, bytes);
    at_ += bytes.size();
  }
  /// Pads with zeros to a multiple of 8.
  [[gnu::always_inline]] void putPadded(Bytes bytes) {
    const size_t padded = roundUp(bytes.size(), 8);
    if (padded != bytes.size()) std::memset(at_ + padded - 8, 0, 8);
    copyBytes(at_, bytes);
    at_ += padded;
  }
  std::byte* at() const { return at_; }

 private:
  std::byte* at_;
};

using ByteVector = std::vector<std::byte>;

// Out of line, since it is never on a hot path and g++ 12 warns falsely about vectors that it inlines.
[[gnu::noinline]] inline void append(ByteVector& to, Bytes bytes) {
  if (bytes.empty()) return;
  const size_t at = to.size();
  to.resize(at + bytes.size());
  std::memcpy(to.data() + at, bytes.data(), bytes.size());
}

/// A list of optional, typed fields. Readers skip the types that they do not know, so formats can grow.
struct FieldHeader {
  uint16_t type;
  uint16_t sizeBytes;
};
static_assert(sizeof(FieldHeader) == 4);

inline void appendField(ByteVector& to, uint16_t type, Bytes value) {
  append(to, bytesOf(FieldHeader{type, static_cast<uint16_t>(value.size())}));
  append(to, value);
}

/// Calls `visit(type, value)` for each field. False if the list is cut short.
template <class Visit>
bool forEachField(Bytes fields, Visit visit) {
  for (ByteReader reader(fields); !reader.rest().empty();) {
    const auto header = reader.read<FieldHeader>();
    const Bytes value = reader.take(header.sizeBytes);
    if (!reader.ok()) return false;
    visit(header.type, value);
  }
  return true;
}

}  // namespace errand::detail
