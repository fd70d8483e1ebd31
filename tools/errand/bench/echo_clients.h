// Calls to the echo service. Each has a payload of its own, which is checked.
#pragma once

#include "bench/measure.h"
#include "echo_service.h"
#include "pattern.h"
#include "text.h"

namespace errand::cli {

enum class Coverage { Sampled, Whole };

/// Echoes payloads of one size.
class EchoClient {
 public:
  EchoClient(Node& node, const std::string& address, size_t sizeBytes)
      : node_(node),
        echo_(node.connect<Echo>(speaksCapnp(address) ? address : address + "/echo")),
        sizeBytes_(sizeBytes) {}

  const Ref<Echo>& ref() const { return echo_; }

  /// Makes one call, and waits for it.
  Status call(Coverage coverage = Coverage::Sampled);

  /// Keeps `inFlight` calls going from callbacks, for as long as the meter wants another and none has failed.
  /// This object and the meter must last until the result is here.
  template <class Meter>
  Pending<void> repeat(Meter& meter, size_t inFlight) {
    finished_.emplace(node_);
    Pending<void> result = finished_->pending();
    status_ = {};
    chains_ = inFlight;
    for (size_t i = 0; i < inFlight; ++i) continueChain(meter);
    return result;
  }

 private:
  template <class Meter>
  void continueChain(Meter& meter) {
    if (!status_ || !meter.another()) return endChain();
    const uint64_t seed = ++seed_;
    send({seed}).then([this, &meter, seed](const Result<Reply<Echo::EchoResults>>& reply) {
      if (status_) status_ = check(reply, {seed});
      continueChain(meter);
    });
  }
  void endChain();
  PendingCall<Echo::EchoResults> send(Pattern pattern);
  Status check(const Result<Reply<Echo::EchoResults>>& reply, Pattern pattern) const;

  Node& node_;
  Ref<Echo> echo_;
  size_t sizeBytes_;
  uint64_t seed_ = 0;
  size_t chains_ = 0;
  Status status_;
  std::optional<Promise<void>> finished_;
};

double callsPerSecond(EchoClient& client, size_t inFlight, Duration time);

/// The median, of samples that are each the mean of `batch` calls.
double roundTripMicros(EchoClient& client, Duration time, size_t batch = 1);

/// Sends payloads one way.
class SinkClient {
 public:
  explicit SinkClient(Ref<Sink> sink) : sink_(std::move(sink)) {}

  /// Fills `source`, which must then be left alone until the call has ended.
  PendingCall<Sink::SinkResults> send(MutableBytes source, Coverage coverage = Coverage::Sampled);
  /// Sends, and waits. Throws if the payload did not arrive.
  void call(MutableBytes source, Coverage coverage = Coverage::Sampled);

  /// Sends `source` one call at a time.
  double gigabytesPerSecond(MutableBytes source, Duration time);
  /// The same, with every byte checked in a call before and a call after those timed.
  double checkedGigabytesPerSecond(MutableBytes source, Duration time);

 private:
  Ref<Sink> sink_;
  uint64_t seed_ = 0;
};

/// "127.0.0.1:7000 over tcp", and why over nothing better. Throws if the connection has gone.
std::string describeConnection(const AnyRef& ref);

}  // namespace errand::cli
