#pragma once

#include <errand/transport/base/error.h>

namespace errand::detail {

/// What the two halves of a connection need of their owner.
class ConnectionControl {
 public:
  /// Something now depends on the peer, whose silence therefore counts.
  virtual void watchPeer() = 0;
  virtual void fail(const Error& error) = 0;
  /// Something has ended that a graceful close may be waiting for.
  virtual void onQuieter() = 0;

 protected:
  ~ConnectionControl() = default;
};

}  // namespace errand::detail
