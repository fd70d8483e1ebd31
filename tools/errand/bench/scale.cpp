#include "bench/scale.h"

#include <errand/transport/environment.h>
#include <errand/transport/transport.h>

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <thread>

#include "bench/server_process.h"
#include "bench/workloads.h"
#include "text.h"

namespace errand::cli {
namespace {

using namespace detail;

constexpr int kScaleRounds = 15;
constexpr uint64_t kConnectingAtOnce = 64;
constexpr uint64_t kSpareDescriptors = 64;

/// Resident memory that no file backs: the heap with its overheads, and shared memory.
double residentBytes(pid_t process) {
  return statusBytes(process, "RssAnon") + statusBytes(process, "RssShmem");
}

class Stateless final : public EchoActor {
  Task<> echo(EchoCall) override { return {}; }
};

void measureActors(uint64_t count, const Options& options) {
  Node node(options);
  const auto spawnAndCall = [&] { node.spawn<Stateless>().ref().echoRequest().send().wait().value(); };
  spawnAndCall();
  const double before = residentBytes(getpid());
  for (uint64_t i = 0; i < count; ++i) spawnAndCall();
  const double grown = residentBytes(getpid()) - before;
  if (node.gauges().actors != count + 1) throw Exception(ErrorCode::Failed, "some of the actors have gone");
  printFigure(concat("actors-", count), "bytes_each", grown / static_cast<double>(count), 0);
}

/// Takes every host name for the loopback address. A node has one connection for each name that it dials.
class EveryNameIsLoopback final : public Environment {
 public:
  std::unique_ptr<Dial> dial(const Address& address, StreamCallback callback) override {
    return real_->dial({"127.0.0.1", address.port}, std::move(callback));
  }

  std::vector<std::unique_ptr<Transport>> start(Loop& loop) override { return real_->start(loop); }
  TimePoint now() override { return real_->now(); }
  uint64_t random() override { return real_->random(); }
  Result<std::unique_ptr<Acceptor>> listen(const Address& address, StreamCallback callback) override {
    return real_->listen(address, std::move(callback));
  }
  bool poll() override { return real_->poll(); }
  void sleep() override { real_->sleep(); }
  int descriptor() override { return real_->descriptor(); }
  void wakeAt(TimePoint time) override { real_->wakeAt(time); }
  void wake() override { real_->wake(); }

 private:
  const std::unique_ptr<Environment> real_ = makeSystemEnvironment();
};

void allowDescriptors(uint64_t connections) {
  const uint64_t needed = connections + kSpareDescriptors;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_cur >= needed) return;
  const rlimit raised{needed, std::max<rlim_t>(limit.rlim_max, needed)};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) return;
  throw Exception(ErrorCode::Failed, concat(connections, " connections need ", needed,
                                            " descriptors, and the hard RLIMIT_NOFILE is ", limit.rlim_max,
                                            "; raise it, or lower --connections"));
}

/// Two nodes, of which one will be crowded. They take turns on one CPU, and sleep in between.
void serveTwice(const Options& options, const ServerProcess::Ready& ready) {
  Node nodes[] = {Node(options), Node(options)};
  for (Node& node : nodes) publishEchoService(node);
  const std::string addresses = nodes[0].listen(kAnyLoopbackPort) + "," + nodes[1].listen(kAnyLoopbackPort);
  const std::jthread second([&] { nodes[1].run(); });
  ready(addresses);
  nodes[0].run();
}

/// Each connection has carried a call, and keeps its reference.
std::vector<Ref<Echo>> connectCrowd(Node& node, const std::string& address, uint64_t count) {
  std::vector<Ref<Echo>> crowd;
  crowd.reserve(count);
  while (crowd.size() < count) {
    std::vector<PendingCall<Echo::EchoResults>> calls;
    while (calls.size() < kConnectingAtOnce && crowd.size() < count) {
      crowd.push_back(
          node.connect<Echo>(concat("peer", crowd.size(), address.substr(address.rfind(':')), "/echo")));
      auto request = crowd.back().echoRequest();
      request.initData(kSmallBytes);
      calls.push_back(request.send());
    }
    for (auto& call : calls) call.wait().value();
  }
  return crowd;
}

void measureConnections(uint64_t count, const Options& options, Duration time) {
  const ServerProcess server([&](const ServerProcess::Ready& ready) { serveTwice(options, ready); });
  const std::string both = server.address();
  const std::string addresses[] = {both.substr(0, both.find(',')), both.substr(both.find(',') + 1)};
  Node crowded(options, std::make_unique<EveryNameIsLoopback>());
  Node lonely(options, std::make_unique<EveryNameIsLoopback>());
  EchoClient among(crowded, addresses[0], kSmallBytes);
  EchoClient alone(lonely, addresses[1], kSmallBytes);
  among.call().value();
  alone.call().value();

  const std::string name = concat("connections-", count);
  const double serverBefore = residentBytes(server.pid()), clientBefore = residentBytes(getpid());
  const std::vector<Ref<Echo>> crowd = connectCrowd(crowded, addresses[0], count);
  const auto each = [&](double bytes) { return bytes / static_cast<double>(count); };
  printFigure(name, "server_bytes_each", each(residentBytes(server.pid()) - serverBefore), 0);
  printFigure(name, "client_bytes_each", each(residentBytes(getpid()) - clientBefore), 0);

  std::vector<double> aloneMicros, amongMicros;
  for (int round = 0; round < kScaleRounds; ++round) {
    aloneMicros.push_back(roundTripMicros(alone, time));
    amongMicros.push_back(roundTripMicros(among, time));
  }
  if (crowded.gauges().connections != count + 1)
    throw Exception(ErrorCode::Failed, "some connections were lost");
  printFigure(name, "rtt_alone_us", median(aloneMicros), 2);
  printFigure(name, "rtt_among_us", median(amongMicros), 2);
  printFigure(name, "rtt_ratio", median(amongMicros) / median(aloneMicros), 3);
}

}  // namespace

void printScale(uint64_t actors, uint64_t connections, Options options, Duration time) {
  options.readEnvironment = false;
  options.transports = "tcp";
  options.maxConnections = std::max(options.maxConnections, connections + 1);
  allowDescriptors(connections);
  // Each is measured in a heap that the other has not used, since freed memory would hide its growth.
  std::make_unique<ServerProcess>([&](const ServerProcess::Ready& ready) {
    measureActors(actors, options);
    fflush(stdout);
    ready("");
  }).reset();
  measureConnections(connections, options, time);
}

}  // namespace errand::cli
