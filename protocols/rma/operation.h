#pragma once

#include <errand/protocols/messaging/worker_core.h>

namespace errand::detail::rma {

/// What a caller asks for.
struct Order {
  Kind kind;
  Request request;
  Source from = {};
  Destination into = {};
};

/// The error, saying which operation failed, with which peer.
Error describe(Kind kind, const Peer& peer, const Error& error);
Error describeFlush(const Peer& peer, const Error& error);

/// A put, a get, an atomic, or a request for a grant. It keeps its flight alive until it has ended at the
/// peer, which for one that is cancelled can be after the flight is done.
class Operation final : public Listed<Operation>, Send, Completion, PayloadReceive::Listener {
 public:
  /// An atomic leaves the word's old value in `fetched`, unless that is null.
  Operation(Flight& flight, Initiator& initiator, const Order& order, uint64_t* fetched);
  ~Operation();

  Flight& flight() const { return flight_; }
  Kind kind() const { return order_.kind; }
  const Request& request() const { return order_.request; }
  /// Whether the link can do it under these terms. If not, the owner will do it, or say what is wrong.
  bool fits(const Terms& terms) const;

  void startNative(const RemoteKey& key);
  void startMessage();
  void onReply(const Reply& reply, Bytes extra, Arrival& arrival);
  void cancel(const Error& why, Urgency urgency);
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
  void finishFlight();
  void end();

  Flight& flight_;
  const Rc<Initiator> initiator_;
  Order order_;
  uint64_t* const fetched_;
  State state_ = State::Queued;
  Status status_;
  Delivery known_ = Delivery::NotDelivered;
  bool cancelled_ = false;
  bool replied_ = false;
  size_t pieces_ = 0;
  uint64_t previous_ = 0;
  std::unique_ptr<PayloadReceive> incoming_;

  // The initiator's.
  uint64_t after_ = 0;  // It takes effect after the operations up to this id.
  std::optional<Name> grantUsed_;
  bool asked_ = false;
};

template <class T>
class Issued : public ValueFlight<T> {
 public:
  Issued(Home& home, Initiator& initiator, const Order& order)
      : ValueFlight<T>(home), operation(*this, initiator, order, fetched(this->value)) {}
  void cancel(const Error& why, Urgency urgency) override { operation.cancel(why, urgency); }

  Operation operation;

 private:
  static uint64_t* fetched(std::optional<uint64_t>& word) { return &word.emplace(); }
  static uint64_t* fetched(std::optional<Nothing>&) { return nullptr; }
};

}  // namespace errand::detail::rma
