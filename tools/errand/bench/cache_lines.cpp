// The lines for scattered pages and for forwarding, with default options.
#include "bench/cache.h"
#include "bench/lines.h"

namespace errand::cli {
namespace {

using workloads::Cache;

/// A run that is too short to mean anything need not wait for gigabytes.
size_t scaledDown(size_t sizeBytes, const Trial& trial) {
  return trial.time >= std::chrono::milliseconds(50) ? sizeBytes : 1 << 20;
}

template <class Send>
double batchRate(Batch& batch, const Trial& trial, const Ref<Cache>& cache, Send send) {
  const auto call = [&] {
    batch.change();
    batch.checkSum(send().wait()->getSum());
  };
  // The first call touches the receiver's pages.
  call();
  trial.requireTransport(cache.connection().value().transport);
  RateMeter meter(trial.time);
  while (meter.another()) call();
  return meter.perSecond() * static_cast<double>(batch.sizeBytes()) / 1e9;
}

template <bool kScattered>
double pageRate(const Trial& trial) {
  const ServerProcess server([&](const auto& ready) { serveCache(trial.options, ready); });
  Node node(trial.options);
  const auto cache = node.connect<Cache>(server.address() + "/cache");
  const size_t sizeBytes = scaledDown(32 << 20, trial), pageBytes = kScattered ? 64 << 10 : sizeBytes;
  Batch batch(scatteredPages(node, sizeBytes / pageBytes, pageBytes));
  return batchRate(batch, trial, cache, [&] {
    auto request = cache.putRequest();
    request.setScattered(kScattered);
    request.setBatch(request.attach(batch.pieces()));
    return request.send();
  });
}

double relayRate(const Trial& trial) {
  // The relay has one CPU, and the two ends share the other.
  const ServerProcess relay([&](const auto& ready) { serveCache(trial.options, ready); });
  const ServerProcess last([&](const auto& ready) { serveCache(trial.options, ready); });
  Node node(trial.options);
  const auto cache = node.connect<Cache>(relay.address() + "/cache");
  Batch batch(scatteredPages(node, 1, scaledDown(1 << 30, trial)));
  return batchRate(batch, trial, cache, [&] {
    auto request = cache.passRequest();
    request.setNext(last.address() + "/cache");
    request.setBatch(request.attach(batch.pieces()));
    return request.send();
  });
}

}  // namespace

std::vector<Line> cacheLines() {
  return {
      {"shm-pages", "bulk_GBps", "shm", Waiting::Adaptive, pageRate<true>},
      {"shm-one-piece", "bulk_GBps", "shm", Waiting::Adaptive, pageRate<false>},
      {"tcp-pages", "bulk_GBps", "tcp", Waiting::Adaptive, pageRate<true>},
      {"tcp-one-piece", "bulk_GBps", "tcp", Waiting::Adaptive, pageRate<false>},
      {"tcp-relay", "bulk_GBps", "tcp", Waiting::Adaptive, relayRate},
  };
}

}  // namespace errand::cli
