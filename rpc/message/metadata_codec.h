#pragma once

#include <errand/rpc/metadata.h>
#include <errand/transport/base/codec.h>
#include <errand/transport/base/error.h>

namespace errand::detail {

struct MetadataAccess {
  /// Keeps the memory for the next call, unless that is more than most calls need.
  static void clear(Metadata& metadata) {
    if (!metadata.empty()) recycle(metadata);
  }

 private:
  static void recycle(Metadata& metadata);
};

/// Metadata is a list of fields, each with the key's length as its type, and the key and the value as its value.
inline size_t encodedBytesOf(const Metadata& metadata) {
  size_t sizeBytes = 0;
  for (const auto& [key, value] : metadata) sizeBytes += sizeof(FieldHeader) + key.size() + value.size();
  return sizeBytes;
}
Status checkSizeOf(const Metadata& metadata);
/// Only after that check.
void encodeMetadata(const Metadata& metadata, ByteWriter& out);
/// Leaves out what is malformed.
void decodeMetadata(Bytes encoded, Metadata& into);

}  // namespace errand::detail
