// The lines for bare messages, by the method of ucx_perftest: a ping-pong, and a one-way stream in which up
// to kCallsInFlight sends may be unfinished. Unlike there, every payload is different and is checked.
#include <errand/protocols/messaging.h>

#include <array>

#include "bench/lines.h"
#include "bench/measure.h"
#include "bench/server_process.h"
#include "pattern.h"

namespace errand::cli {
namespace {

using Payload = std::array<std::byte, kSmallBytes>;

// The handler id, and the tag.
constexpr uint32_t kData = 0;

void require(bool holds, const char* otherwise) {
  if (!holds) throw Exception(ErrorCode::Failed, otherwise);
}

void finish(Future<>& future) { (future.ready() ? future.result() : future.wait()).value(); }
void finish(Future<>&& future) { finish(future); }

/// Counts the payloads of a sequence that are intact and in their place.
struct Checker {
  void check(Bytes payload) {
    const Pattern expected{seen++};
    intact += payload.size() == kSmallBytes && expected.matches(payload.first(kSmallBytes)) ? 1 : 0;
  }
  /// The answer to the empty message that ends a stream.
  void report(const Endpoint& to) const {
    finish(to.push(std::as_bytes(std::span(&intact, 1)), {}, {.copy = true}));
  }

  uint64_t seen = 0;
  uint64_t intact = 0;
};

void echoMessages(Worker& worker) {
  worker.onMessage(kData, [](Message& message) {
    message.view(
        [&](Result<Bytes> data) { finish(message.endpoint().send(kData, {}, *data, {.copy = true})); });
  });
  worker.run();
}

void checkMessages(Worker& worker) {
  Checker checker;
  worker.onMessage(kData, [&](Message& message) {
    if (message.size() == 0) return checker.report(message.endpoint());
    message.view([&](Result<Bytes> data) { checker.check(*data); });
  });
  worker.run();
}

void echoTags(Worker& worker) {
  Payload payloads[2];
  Future<TagInfo> next = worker.receiveTag({.tag = kData}, payloads[0]);
  for (size_t i = 0;; i ^= 1) {
    finish(next.wait()->from.sendTag(kData, payloads[i]));
    next = worker.receiveTag({.tag = kData}, payloads[i ^ 1]);
  }
}

void checkTags(Worker& worker) {
  Checker checker;
  Payload payloads[kCallsInFlight];
  Future<TagInfo> receives[kCallsInFlight];
  for (size_t i = 0;; i = (i + 1) % kCallsInFlight) {
    Future<TagInfo>& receive = receives[i];
    if (receive.valid()) {
      const Result<TagInfo> info = receive.ready() ? receive.result() : receive.wait();
      if (info->sizeBytes == 0) checker.report(info->from);
      checker.check(Bytes(payloads[i]).first(info->sizeBytes));
    }
    receive = worker.receiveTag({.tag = kData}, payloads[i]);
  }
}

/// A server process, and a worker that is connected to it over the trial's transport.
struct WorkerPair {
  WorkerPair(const Trial& trial, void (*serve)(Worker&))
      : server([&](const ServerProcess::Ready& ready) {
          Worker serverWorker(trial.options);
          ready(serverWorker.listen(kAnyLoopbackPort));
          serve(serverWorker);
        }),
        worker(trial.options),
        endpoint(worker.connect(server.address())) {
    endpoint.opened().wait().value();
    trial.requireTransport(endpoint.transport());
  }

  uint64_t endStream(bool tagged) const {
    finish(tagged ? endpoint.sendTag(kData, {}) : endpoint.send(kData, {}, {}));
    uint64_t intact = 0;
    std::memcpy(&intact, endpoint.pull().wait()->header().data(), sizeof intact);
    return intact;
  }

  ServerProcess server;
  Worker worker;
  Endpoint endpoint;
};

template <size_t kBatch>
double messageLatency(const Trial& trial) {
  WorkerPair pair(trial, echoMessages);
  Checker checker;
  bool closed = false;
  pair.worker.onClose([&](const Endpoint&, const Error&) { closed = true; });
  pair.worker.onMessage(
      kData, [&](Message& message) { message.view([&](Result<Bytes> data) { checker.check(*data); }); });
  uint64_t sent = 0;
  const std::function<bool()> answered = [&] { return checker.seen == sent || closed; };
  Payload payload;
  LatencyMeter meter(trial.time, kBatch);
  while (meter.another()) {
    Pattern{sent++}.stamp(payload);
    finish(pair.endpoint.send(kData, {}, payload));
    pair.worker.runUntil(answered);
  }
  require(checker.intact == sent, "a payload came back changed");
  return meter.percentileMicros(50);
}

double tagLatency(const Trial& trial) {
  WorkerPair pair(trial, echoTags);
  Checker checker;
  uint64_t sent = 0;
  Payload payload, answer;
  LatencyMeter meter(trial.time, 16);
  while (meter.another()) {
    Pattern{sent++}.stamp(payload);
    finish(pair.endpoint.sendTag(kData, payload));
    pair.worker.receiveTag({.tag = kData, .from = pair.endpoint}, answer).wait().value();
    checker.check(answer);
  }
  require(checker.intact == sent, "a payload came back changed");
  return meter.percentileMicros(50);
}

template <bool kTagged>
double rate(const Trial& trial) {
  WorkerPair pair(trial, kTagged ? checkTags : checkMessages);
  Payload payloads[kCallsInFlight];
  Future<> sends[kCallsInFlight];
  uint64_t sent = 0;
  RateMeter meter(trial.time, 4096);
  while (meter.another()) {
    const size_t i = sent % kCallsInFlight;
    if (sends[i].valid()) finish(sends[i]);
    Pattern{sent++}.stamp(payloads[i]);
    Future<> send =
        kTagged ? pair.endpoint.sendTag(kData, payloads[i]) : pair.endpoint.send(kData, {}, payloads[i]);
    if (send.ready()) {
      send.result().value();
    } else {
      sends[i] = std::move(send);
    }
  }
  require(pair.endStream(kTagged) == sent, "a payload was lost or changed");
  return meter.perSecond();
}

}  // namespace

std::vector<Line> messageLines() {
  return {
      {"errand-am-shm", "rtt_p50_us", "shm", Waiting::Spin, messageLatency<16>},
      {"errand-am-shm", "oneway_msgs_per_s", "shm", Waiting::Spin, rate<false>},
      {"errand-tag-shm", "rtt_p50_us", "shm", Waiting::Spin, tagLatency},
      {"errand-tag-shm", "oneway_msgs_per_s", "shm", Waiting::Spin, rate<true>},
      {"errand-am-tcp", "rtt_p50_us", "tcp", Waiting::Spin, messageLatency<1>},
      {"errand-am-tcp", "oneway_msgs_per_s", "tcp", Waiting::Spin, rate<false>},
  };
}

}  // namespace errand::cli
