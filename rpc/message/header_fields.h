#pragma once

#include <errand/rpc/message/message_shape.h>
#include <errand/rpc/message/wire.h>
#include <errand/rpc/metadata.h>
#include <errand/transport/base/block_pool.h>
#include <errand/transport/base/codec.h>
#include <errand/transport/base/error.h>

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
  [[gnu::noinline]] bool decode(Bytes fields);
  /// `fixed`, and then those that are set.
  Block encodeAfter(Bytes fixed, BlockPool& pool) const;
};

/// The fields of a header that has arrived. Most have none, and then nothing is even cleared.
class ReceivedFields {
 public:
  explicit ReceivedFields(Bytes encoded) {
    if (!encoded.empty()) [[unlikely]]
      sound_ = some_.emplace().decode(encoded);
  }

  bool sound() const { return sound_; }
  const HeaderFields* operator->() const { return some_ ? &*some_ : &kNone; }

 private:
  static constexpr HeaderFields kNone{};
  std::optional<HeaderFields> some_;
  bool sound_ = true;
};

/// Metadata is a list of fields, each with the key's length as its type, and the key and the value as its
/// value.
[[gnu::noinline]] Result<ByteVector> encodeMetadata(const Metadata& metadata);
/// Leaves out what is malformed.
[[gnu::noinline]] Metadata decodeMetadata(Bytes encoded);

}  // namespace errand::detail
