#pragma once

#include <errand/rpc/message/message_shape.h>
#include <errand/rpc/message/wire.h>
#include <errand/transport/base/block_pool.h>

#include <optional>

namespace errand::detail {

/// The optional parts of the header of a call or a reply. It owns none of the bytes.
struct HeaderFields {
  MessageShape shape{};
  Bytes chain{};
  Bytes errorText{};
  uint32_t applicationCode = 0;
  Bytes errorDetails{};
  Bytes metadata{};
  std::optional<wire::StreamPlace> streamPlace{};

  /// False if they are malformed.
  bool decode(Bytes fields);
  /// `fixed`, and then those that are set.
  Block encodeAfter(Bytes fixed, BlockPool& pool) const;
};

}  // namespace errand::detail
