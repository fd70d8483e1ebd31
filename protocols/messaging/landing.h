#pragma once

#include <errand/protocols/message.h>
#include <errand/protocols/receive/arrival.h>

namespace errand::detail {

class Peer;

/// A payload that has been accepted: all its bytes, on loan, or else a payload receive.
struct Payload {
  Bytes whole;
  std::unique_ptr<PayloadReceive> incoming;

  static Payload of(Arrival& arrival) {
    if (arrival.isWhole()) return {arrival.payload(), nullptr};
    if (arrival.sync && arrival.isFragmented()) arrival.deferAck(false);
    return {{}, arrival.takePayload()};
  }
  uint64_t size() const { return incoming ? incoming->size() : whole.size(); }
  /// Whether a plain copy is all that it takes to receive it.
  bool landsAtOnce(const Destination& into, const ReceiveOptions& options) const {
    return !incoming && into.isContiguous() && whole.size() <= into.size() && options.memory == nullptr &&
           !options.onFragment;
  }
  /// Accepts the message, and has the sender keep the bytes.
  void discard() const {
    if (incoming && incoming->waiting()) incoming->receive({});
  }
};

/// Moves a payload to its destination, and then finishes a flight.
class Landing final : PayloadReceive::Listener, Immovable {
 public:
  Landing(Flight& flight, const Destination& into, const ReceiveOptions& options);
  ~Landing();

  void start(Peer& from, Payload payload);
  /// Only once started.
  void cancel(const Error& why, Urgency urgency);

 private:
  struct Extras;
  struct DeleteExtras {
    void operator()(Extras* extras) const;
  };

  void onReceiveEnded(const Status& status) override;
  void onReceiveProgress(uint64_t offset, uint64_t sizeBytes) override;
  void reportFragments();
  void finish(const Status& status);

  Flight& flight_;
  Destination into_;
  uint64_t sizeBytes_ = 0;
  Rc<Peer> from_;
  std::unique_ptr<Extras, DeleteExtras> extras_;
  std::unique_ptr<PayloadReceive> incoming_;
};

/// A flight that is one landing.
template <class T>
class Receiving : public ValueFlight<T> {
 public:
  Receiving(Home& home, const Destination& into, const ReceiveOptions& options)
      : ValueFlight<T>(home), landing(*this, into, options) {}
  void cancel(const Error& why, Urgency urgency) override { landing.cancel(why, urgency); }

  Landing landing;
};

}  // namespace errand::detail
