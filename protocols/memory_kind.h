#pragma once

#include <errand/transport/memory/buffer.h>

namespace errand {

/// Memory that the CPU must not touch, such as a device's. Errand does arithmetic on its addresses, and
/// reaches its bytes only through these functions. They must not call into Errand. An exception counts as an
/// error.
class MemoryKind {
 public:
  /// A receive buffer of exactly this size. An error refuses the message, and reaches its sender.
  virtual Result<Buffer> allocate(size_t sizeBytes) = 0;
  /// `to` and `from` are of one size, and the host's side is lent for the call.
  virtual Status copyFromHost(MutableBytes to, Bytes from) = 0;
  virtual Status copyToHost(MutableBytes to, Bytes from) = 0;

 protected:
  ~MemoryKind() = default;
};

}  // namespace errand
