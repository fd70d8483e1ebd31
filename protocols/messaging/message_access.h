#pragma once

#include <errand/protocols/messaging/unexpected_message.h>

namespace errand::detail {

/// Makes Messages.
struct MessageAccess {
  /// Lends `arrival` to a handler, and gives the ack that follows from what that does.
  static void lend(Peer& peer, Arrival& arrival, Bytes header, const std::function<void(Message&)>& handler);
  static Message of(UnexpectedMessage::Owner unexpected);

 private:
  [[gnu::cold, gnu::noinline]] static void refuseForException(Peer& peer, Message& message);
  [[gnu::noinline]] static void discard(Message& message);
};

}  // namespace errand::detail
