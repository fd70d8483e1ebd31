#pragma once

#include <errand/rpc/metadata.h>
#include <errand/transport/base/codec.h>
#include <errand/transport/base/error.h>

namespace errand::detail {

/// Metadata is a list of fields, each with the key's length as its type, and the key and the value as its
/// value.
struct MetadataAccess {
  static Bytes encoded(const Metadata& metadata) {
    return {reinterpret_cast<const std::byte*>(metadata.bytes_.get()), metadata.size_};
  }
  /// Replaces what it has with a peer's bytes. From a malformed pair on, they are left out.
  static void decode(Bytes encoded, Metadata& into);
  /// Keeps its memory.
  static void clear(Metadata& metadata) { metadata.size_ = 0; }
  static Status checkSize(const Metadata& metadata) {
    return isLikely(metadata.size_ <= Metadata::kMaxBytes) ? Status() : tooMuch(metadata);
  }
  /// Whether it has a key of this length.
  static bool hasKeyOfLength(const Metadata& metadata, size_t length);

 private:
  friend class errand::Metadata;
  [[gnu::cold, gnu::noinline]] static Error tooMuch(const Metadata& metadata);
  [[gnu::noinline]] static void reserve(Metadata& metadata, size_t sizeBytes);
  static void append(Metadata& metadata, std::string_view key, std::string_view value);
  [[gnu::noinline]] static void rebuildWith(Metadata& metadata, std::string_view key, std::string_view value);
};

}  // namespace errand::detail
