#pragma once

#include <errand/transport/base/block_pool.h>
#include <errand/transport/base/codec.h>

#include <initializer_list>

namespace errand::detail {

struct HeaderField {
  uint16_t type;
  Bytes value;
};

/// A fixed header followed by those of `fields` that are not empty.
inline Block makeHeaderBlock(BlockPool& pool, Bytes fixed, std::initializer_list<HeaderField> fields) {
  size_t sizeBytes = fixed.size();
  for (const HeaderField& field : fields)
    sizeBytes += field.value.empty() ? 0 : sizeof(FieldHeader) + field.value.size();
  Block block(pool, sizeBytes);
  ByteWriter out(block.data());
  out.put(fixed);
  for (const HeaderField& field : fields) {
    if (field.value.empty()) continue;
    out.write(FieldHeader{field.type, static_cast<uint16_t>(field.value.size())});
    out.put(field.value);
  }
  return block;
}

}  // namespace errand::detail
