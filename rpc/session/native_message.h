#pragma once

#include <errand/protocols/receive/arrival.h>
#include <errand/rpc/message/arriving_message.h>
#include <errand/rpc/message/received_message.h>

namespace errand::detail {

/// Whether the payload of a message with no shape can be taken as it is, with no NativeMessage.
inline bool isSmall(const Arrival& arrival) {
  return isLikely(arrival.isSingleFrame()) && ReceivedMessage::isSmall(arrival.payload().size());
}

/// Parameters or results that a connection brings.
class NativeMessage final : public ArrivingMessage {
 public:
  NativeMessage(Arrival& arrival, const MessageShape& fields) : arrival_(arrival) {
    sizeBytes = arrival.payloadBytes;
    if (arrival.isWhole()) whole = arrival.payload();
    offered = !arrival.isWhole() && !arrival.isFragmented();
    shape = fields;
    for (const auto& attachment : arrival.attachments()) {
      attachmentBytes.push_back(attachment->size());
      eagerBulkBytes += attachment->unaskedBytes();
    }
  }

  Parts takeParts() override {
    // Its sender may leave once it has its ack.
    if (fetchBulkFirst) arrival_.deferAck(true);
    Parts parts;
    if (!whole) parts.payload = arrival_.takePayload();
    for (auto& attachment : arrival_.takeAttachments()) parts.attachments.push_back(std::move(attachment));
    return parts;
  }

 private:
  Arrival& arrival_;
};

}  // namespace errand::detail
