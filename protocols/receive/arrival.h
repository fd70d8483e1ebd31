#pragma once

#include <errand/protocols/receive/payload_receive.h>

namespace errand::detail {

class Connection;

/// A message as its handler sees it, for the length of one call. Unless the handler refuses or holds it, the
/// message is admitted when the handler returns. Parts that it did not take are then declined.
class Arrival : Immovable {
 public:
  using Receives = std::vector<std::unique_ptr<PayloadReceive>>;

  /// The header and an in-place payload may be in memory that the peer can still write.
  Connection& connection;
  Bytes header;
  uint64_t payloadBytes = 0;
  uint16_t handler;
  /// Whether the sender waits for the ack.
  bool sync;

  /// Whether it is one frame, with no attachments.
  bool isSingleFrame() const { return parts_ == nullptr; }
  /// Whether the whole payload is here, to be used in place.
  bool isWhole() const { return eager_.size() == payloadBytes; }
  Bytes payload() const { return eager_; }
  /// Whether the rest of the payload follows unasked. Only before it is taken.
  bool isFragmented() const { return !isWhole() && (parts_ == nullptr || !parts_->payload); }
  /// How much comes whether or not it is asked for: the payload, or the list of where that is. Only before it
  /// is taken.
  uint64_t unaskedBytes() const {
    return parts_ != nullptr && parts_->payload ? parts_->payload->regions_.size() * sizeof(wire::Region)
                                                : payloadBytes;
  }
  /// Counts the connection's incoming messages from 1.
  uint64_t number() const;

  /// The payload, to be received now or later. One of these may be called, once. `hold` puts off the ack,
  /// and keeps the link's credit, until the payload receive is received, which admits it, or ended, which
  /// refuses it.
  std::unique_ptr<PayloadReceive> takePayload();
  std::unique_ptr<PayloadReceive> holdPayload();
  /// Only for a message that is admitted at once.
  Receives takeAttachments() { return parts_ != nullptr ? std::move(parts_->attachments) : Receives(); }

  /// Their sizes, before they are taken.
  std::span<const std::unique_ptr<PayloadReceive>> attachments() const {
    return parts_ != nullptr ? parts_->attachments : std::span<const std::unique_ptr<PayloadReceive>>();
  }

  /// The sender hears no ack until every part that is taken has ended, so an ack means that the bytes are
  /// here. With `allOrNothing`, the failure of any part refuses the message. Call it before taking one.
  void deferAck(bool allOrNothing);

  /// Only if no part has been taken. `label` is what the sender calls the message, if the handler knows that.
  void refuse(Error error, uint32_t label = 0) {
    nack_ = std::move(error);
    nackLabel_ = label;
  }

 private:
  friend class Inbox;

  /// What the RTSs of an extended message stand for.
  struct Parts {
    std::unique_ptr<PayloadReceive> payload;
    Receives attachments;
  };

  Arrival(Inbox& inbox, Connection& from, FrameTag tag, Bytes headerBytes)
      : connection(from),
        header(headerBytes),
        handler(static_cast<uint16_t>(tag >> 16)),
        sync((tag & wire::kSync) != 0),
        inbox_(inbox) {}

  Inbox& inbox_;
  Bytes eager_;
  Status nack_;
  Parts* parts_ = nullptr;
  uint32_t nackLabel_ = 0;
  bool madeReceives_ = false;
};

/// Runs while the link is reading, so it must be quick. It may send, and may close the connection.
class MessageHandler {
 public:
  virtual void onMessage(Arrival& arrival) = 0;
  /// A message for it was refused for its size.
  virtual void onTurnedAway(Arrival& /*arrival*/, const Error& /*why*/) {}

 protected:
  ~MessageHandler() = default;
};

}  // namespace errand::detail
