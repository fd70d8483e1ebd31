#pragma once

#include <errand/protocols/messaging/messenger_core.h>
#include <errand/protocols/payload/fetcher.h>
#include <errand/protocols/rma/wire.h>

namespace errand::detail::rma {

class Initiator;

/// What a caller asks for.
struct WorkRequest {
  Kind kind;
  Request request;
  Source from = {};
  Destination into = {};
};

/// The error, saying which operation failed, with which peer.
Error describe(Kind kind, const Peer& peer, const Error& error);
Error describeFlush(const Peer& peer, const Error& error);

/// A put, a get, an atomic, or a request for a grant. It keeps itself alive until it has ended at the
/// peer, which for one that is cancelled can be after it is done. An atomic's value is the word's old one.
class RemoteOperation : public ValueOperation<uint64_t, MessagingOperation>,
                        public Listed<RemoteOperation>,
                        Send,
                        Completion,
                        PayloadReceive::Listener {
 public:
  RemoteOperation(Scheduler* scheduler, Initiator& initiator, const WorkRequest& work);
  ~RemoteOperation() override;

  Kind kind() const { return work_.kind; }
  const Request& request() const { return work_.request; }
  /// Whether the link can do it under these terms. If not, the owner will do it, or say what is wrong.
  bool fits(const Terms& terms) const;

  void startNative(std::span<const RemoteRegion> keys);
  void startMessage();
  void onReply(const Reply& reply, Bytes extra, Arrival& arrival);
  void cancel(const Error& why, Urgency urgency) override;
  /// Only before it starts, or once the connection has closed.
  void fail(const Error& error);

 private:
  friend class Initiator;
  enum class State : uint8_t { Queued, Native, Message, Ended };

  AtomicUpdate update() const;
  void cancelNative(const Error& why, Urgency urgency);
  void note(const Status& status);
  void onComplete(const Status& status) override;
  void onReceiveEnded(const Status& status) override;
  void onReleased() override;
  void onFinished(const Status& status) override;
  void giveResult();
  void end();

  const Rc<Initiator> initiator_;
  WorkRequest work_;
  State state_ = State::Queued;
  Status outcome_;
  Delivery known_ = Delivery::NotDelivered;
  bool cancelled_ = false;
  bool replied_ = false;
  size_t pieces_ = 0;
  uint64_t previous_ = 0;
  std::unique_ptr<PayloadReceive> incoming_;
  std::unique_ptr<Fetcher> toDevice_;

  // The initiator's.
  uint64_t after_ = 0;  // It takes effect after the operations up to this id.
  std::optional<Name> grantUsed_;
  bool asked_ = false;
};

}  // namespace errand::detail::rma
