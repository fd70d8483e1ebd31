#pragma once

#include <errand/protocols/messaging/messenger_core.h>

namespace errand::detail {

/// The way of every send that is not one plain frame which can leave now.
[[gnu::noinline]] Future<> sendTracked(Peer& peer, uint16_t handler, Bytes header, const Source& payload,
                                       const SendOptions& options);

/// Fails a send, with the peer's name.
Future<> failedSend(Peer& peer, const Error& error);

/// Every kind of message takes this path. The outbox chooses its protocol.
[[gnu::always_inline]] inline Future<> sendMessage(Peer& peer, uint16_t handler, Bytes header,
                                                   const Source& payload, const SendOptions& options) {
  if (peer.canSend() && !options.sync && options.protocol != Protocol::Rendezvous &&
      options.memory == nullptr && payload.isContiguous() &&
      peer.connection().outbox().trySend(handler, header, payload.bytes())) [[likely]] {
    return {peer.scheduler(), {}};
  }
  return sendTracked(peer, handler, header, payload, options);
}

}  // namespace errand::detail
