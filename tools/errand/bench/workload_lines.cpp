// The lines for calls as services make them: tools/workloads between two processes, with default options.
#include <errand/rpc/when_all.h>

#include <random>

#include "bench/host_loop.h"
#include "bench/lines.h"
#include "service.h"

namespace errand::cli {
namespace {

using workloads::Work;

enum class Shape : uint8_t { Echo, Stat, Metadata, FromHandler, Put };

struct Workload {
  const char* name;
  Shape shape = Shape::Echo;
  const char* transport = "shm";
  bool embedded = false;
  bool tls = false;
  bool intercepted = false;
  bool oneCore = false;
};

constexpr Workload kWorkloads[] = {
    {.name = "shm-echo"},
    {.name = "shm-stat", .shape = Shape::Stat},
    {.name = "shm-metadata", .shape = Shape::Metadata},
    {.name = "shm-from-handler", .shape = Shape::FromHandler},
    {.name = "shm-intercepted", .intercepted = true},
    {.name = "shm-embedded", .embedded = true},
    {.name = "shm-one-core", .oneCore = true},
    {.name = "shm-one-core-embedded", .embedded = true, .oneCore = true},
    {.name = "tcp-echo", .transport = "tcp"},
    {.name = "tcp-embedded", .transport = "tcp", .embedded = true},
    {.name = "tls-echo", .transport = "tcp", .tls = true},
    {.name = "shm-4m", .shape = Shape::Put},
    {.name = "shm-4m-embedded", .shape = Shape::Put, .embedded = true},
    {.name = "tcp-4m", .shape = Shape::Put, .transport = "tcp"},
    {.name = "tls-4m", .shape = Shape::Put, .transport = "tcp", .tls = true},
};

Options optionsFor(const Workload& workload, Options options) {
  if (!workload.tls || !options.tls.empty()) return options;
  std::random_device random;
  while (options.tls.clusterKey.size() < 64) options.tls.clusterKey += std::to_string(random());
  return options;
}

/// A server process, and a node that is connected to it.
class WorkPair {
 public:
  WorkPair(const Workload& workload, const Trial& trial)
      : workload_(workload),
        options_(optionsFor(workload, trial.options)),
        server_([this](const ServerProcess::Ready& ready) { serve(ready); },
                workload.oneCore ? ServerProcess::Cpus::Shared : ServerProcess::Cpus::OneEach),
        node_(options_) {
    if (workload.intercepted) node_.intercept(std::make_shared<workloads::EmptyInterceptor>());
    work_ = node_.connect<Work>(server_.address() + "/work");
    work_.echoRequest().send().wait().value();
    trial.requireTransport(work_.connection().value().transport);
  }

  /// Each of `callers` coroutines makes its calls one after another.
  double callsPerSecond(size_t callers, Duration time) {
    // Enough to make the start of a batch negligible, except in a run too short to mean anything.
    const uint32_t count = time >= std::chrono::milliseconds(50) ? 500 : 5;
    const Ref<Work> relay = node_.spawn<workloads::Service>(work_, false).ref();
    std::optional<HostLoop> host;
    if (workload_.embedded) host.emplace(node_);

    RateMeter meter(time);
    while (meter.another()) {
      std::vector<Pending<void>> batch;
      batch.reserve(callers);
      for (size_t i = 0; i < callers; ++i) batch.push_back(node_.start(makeCalls(relay, count)));
      auto all = whenAll(std::move(batch));
      const auto results = host ? host->runUntil(std::move(all)) : all.wait();
      for (const Status& status : results.value()) status.value();
    }
    return meter.perSecond() * static_cast<double>(callers * count);
  }

  double gigabytesPerSecond(Duration time) {
    std::vector<uint64_t> words(workloads::kPutBytes / sizeof(uint64_t), 1);
    const Bytes source = std::as_bytes(std::span(words));
    uint64_t sum = workloads::sumOf(source);
    RateMeter meter(time);
    while (meter.another()) {
      ++words[0];
      auto request = work_.putRequest();
      request.setData(request.attach(source));
      if (request.send().wait()->getSum() != ++sum)
        throw Exception(ErrorCode::Failed, "the payload did not arrive as it was sent");
    }
    return meter.perSecond() * static_cast<double>(source.size()) / 1e9;
  }

 private:
  void serve(const ServerProcess::Ready& ready) const {
    Node node(options_);
    if (workload_.intercepted) node.intercept(std::make_shared<workloads::EmptyInterceptor>());
    node.publish("work", node.spawn<workloads::Service>());
    ready(node.listen(kAnyLoopbackPort));
    if (!workload_.embedded) return node.run();
    HostLoop(node).run();
  }

  static Task<> callThrough(Ref<Work> relay, uint32_t count) {
    auto request = relay.relayRequest();
    request.setCount(count);
    auto reply = co_await request.send();
    reply.value();
  }

  Task<> makeCalls(const Ref<Work>& relay, uint32_t count) const {
    if (workload_.shape == Shape::FromHandler) return callThrough(relay, count);
    if (workload_.shape == Shape::Stat) return workloads::stats(work_, count);
    return workloads::echoes(work_, count, workload_.shape == Shape::Metadata);
  }

  const Workload& workload_;
  const Options options_;
  ServerProcess server_;
  Node node_;
  Ref<Work> work_;
};

}  // namespace

std::vector<Line> workloadLines() {
#ifdef ERRAND_TLS
  constexpr bool kHasTls = true;
#else
  constexpr bool kHasTls = false;
#endif
  std::vector<Line> lines;
  for (const Workload& workload : kWorkloads) {
    if (workload.tls && !kHasTls) continue;
    const auto add = [&](const char* figure, double (*measure)(WorkPair&, Duration)) {
      lines.push_back({workload.name, figure, workload.transport, Waiting::Adaptive,
                       [chosen = &workload, measure](const Trial& trial) {
                         WorkPair pair(*chosen, trial);
                         return measure(pair, trial.time);
                       }});
    };
    if (workload.shape == Shape::Put) {
      add("bulk_GBps", [](WorkPair& pair, Duration time) { return pair.gigabytesPerSecond(time); });
    } else {
      add("rtt_mean_us", [](WorkPair& pair, Duration time) { return 1e6 / pair.callsPerSecond(1, time); });
      add("calls_per_s",
          [](WorkPair& pair, Duration time) { return pair.callsPerSecond(kCallsInFlight, time); });
    }
  }
  return lines;
}

}  // namespace errand::cli
