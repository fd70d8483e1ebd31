#pragma once

#include <errand/transport/base/fd.h>
#include <support/golden.h>

#include "rig.h"

namespace errand::test {

/// Plays a listener's part of the handshake on a loopback socket, so that a test can play that of its link.
class ForeignListener {
 public:
  /// `turn` runs the dialler.
  explicit ForeignListener(std::function<void()> turn);

  const std::string& address() const { return address_; }
  /// Welcomes the dialler, and gives the link address that it offers for the transport under test.
  std::string awaitOffer(std::string_view ports = {});
  void answer(std::string_view linkAddress);
  void reject(std::string_view fields) { send(frame(kReject, fields)); }
  void until(const std::function<bool()>& condition, Where where = {});

 private:
  std::string receive();
  void send(std::string_view bytes);

  std::function<void()> turn_;
  detail::Fd listener_;
  detail::Fd stream_;
  std::string address_;
};

}  // namespace errand::test
