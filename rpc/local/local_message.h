#pragma once

#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/message/arriving_message.h>
#include <errand/rpc/message/built_message.h>

namespace errand::detail {

/// A sealed message as the same node receives it. Its segments are copied at once, which takes less time than
/// building them did. Its bulk fields are copied when they are fetched, or are shared.
class LocalMessage final : public ArrivingMessage {
 public:
  /// `lender` is the call whose parameters it is, or null for results, which are never lent.
  LocalMessage(Loop& loop, BuiltMessage& message, OutgoingCall* lender);

  /// The limits that a connection would apply.
  Status check() const;
  Parts takeParts() override;

 private:
  Loop& loop_;
  BuiltMessage& message_;
  OutgoingCall* const lender_;
};

}  // namespace errand::detail
