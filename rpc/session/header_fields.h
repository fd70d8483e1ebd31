#pragma once

#include <errand/rpc/message/message_shape.h>
#include <errand/rpc/message/metadata_codec.h>
#include <errand/rpc/message/wire.h>
#include <errand/transport/base/codec.h>
#include <errand/transport/base/error.h>

#include <optional>

namespace errand::detail {

/// The optional parts of the header of a call or a reply that has arrived. It owns none of the bytes.
struct HeaderFields {
  MessageShape shape{};
  Bytes chain{};
  Bytes metadata{};
  Bytes streamPlace{};
  Bytes errorText{};
  Bytes errorDetails{};
  uint32_t applicationCode = 0;

  /// False if they are malformed.
  bool decode(Bytes fields);
  /// Whether the payload is one segment and nothing more.
  bool hasSimpleShape() const { return shape.segmentWords.empty() && shape.referenceBytes == 0; }
};

/// Builds such a header. The limits on its fields add up to less than its room.
class HeaderWriter : Immovable {
 public:
  template <class Fixed>
  explicit HeaderWriter(const Fixed& fixed) {
    fixed.write(out_);
    out_ = ByteWriter(room_ + sizeof fixed);
  }

  Bytes bytes() const { return {room_, out_.at()}; }

  /// `write(ByteWriter&)` makes the value. An empty one is left out.
  template <class Write>
  void add(uint16_t type, Write write) {
    ByteWriter value(out_.at() + sizeof(FieldHeader));
    write(value);
    const auto sizeBytes = static_cast<uint16_t>(value.at() - out_.at() - sizeof(FieldHeader));
    if (sizeBytes == 0) return;
    out_.write(FieldHeader{type, sizeBytes});
    out_ = value;
  }
  void addBytes(uint16_t type, Bytes value) {
    add(type, [&](ByteWriter& out) { out.put(value); });
  }
  void addShape(const MessageShape& shape);
  void addMetadata(const Metadata& metadata) { addBytes(wire::kMetadata, MetadataAccess::encoded(metadata)); }
  void addError(const Error& error);

 private:
  std::byte room_[wire::kMaxHeaderBytes];
  ByteWriter out_{room_};
};

}  // namespace errand::detail
