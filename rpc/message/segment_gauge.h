#pragma once

#include <errand/transport/base/codec.h>

#include <capnp/message.h>

namespace errand::detail {

/// Reads from a builder's own state whether it still has one segment, which spares a small message a call
/// into Cap'n Proto. Not every further segment is allocated: a user may also adopt external data.
class SegmentGauge {
 public:
  explicit SegmentGauge(const capnp::MessageBuilder& builder);

  bool hasOne() const { return ByteReader({word_, sizeof(uint64_t)}).read<uint64_t>() == 0; }

 private:
  const std::byte* word_;
};

}  // namespace errand::detail
