#include "bench/scale.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <iterator>
#include <sstream>
#include <thread>

#include "bench/echo_clients.h"
#include "bench/server_process.h"
#include "text.h"

namespace errand::cli {
namespace {

constexpr int kScaleRounds = 15;
constexpr uint64_t kConnectingAtOnce = 64;
constexpr uint64_t kMaxListeners = 500;
constexpr uint64_t kSpareDescriptors = 128;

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

void allowDescriptors(uint64_t connections) {
  // A node leaves part of the limit to its host.
  const uint64_t needed = connections + connections / 2 + kMaxListeners + kSpareDescriptors;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_cur >= needed) return;
  const rlimit raised{needed, std::max<rlim_t>(limit.rlim_max, needed)};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) return;
  throw Exception(ErrorCode::Failed, concat(connections, " connections need ", needed,
                                            " descriptors, and the hard RLIMIT_NOFILE is ", limit.rlim_max,
                                            "; raise it, or lower --connections"));
}

/// Two nodes, of which the second will be crowded. They take turns on one CPU, and sleep in between. The
/// addresses are the first node's, and then `listeners` of the second's.
void serveTwice(const Options& options, uint64_t listeners, const ServerProcess::Ready& ready) {
  Node nodes[] = {Node(options), Node(options)};
  for (Node& node : nodes) publishEchoService(node);
  std::string addresses = nodes[0].listen(kAnyLoopbackPort);
  for (uint64_t i = 0; i < listeners; ++i) addresses += " " + nodes[1].listen(kAnyLoopbackPort);
  const std::jthread second([&] { nodes[1].run(); });
  ready(addresses);
  nodes[0].run();
}

/// Adds a connection to each address. Each has carried a call, and keeps its reference.
void connectCrowd(Node& node, std::span<const std::string> addresses, std::vector<Ref<Echo>>& crowd) {
  for (auto address = addresses.begin(); address != addresses.end();) {
    std::vector<PendingCall<Echo::EchoResults>> calls;
    while (calls.size() < kConnectingAtOnce && address != addresses.end()) {
      crowd.push_back(node.connect<Echo>(*address++ + "/echo"));
      auto request = crowd.back().echoRequest();
      request.initData(kSmallBytes);
      calls.push_back(request.send());
    }
    for (auto& call : calls) call.wait().value();
  }
}

/// A node has one connection to an address, so the crowd is a few nodes that each dial many addresses.
void measureConnections(uint64_t count, const Options& options, Duration time) {
  const uint64_t listeners = std::min(count, kMaxListeners);
  const ServerProcess server(
      [&](const ServerProcess::Ready& ready) { serveTwice(options, listeners, ready); });
  std::istringstream words(server.address());
  const std::vector<std::string> addresses(std::istream_iterator<std::string>(words), {});
  std::deque<Node> clients;
  while (clients.size() * listeners < count) clients.emplace_back(options);
  Node lonely(options);
  EchoClient alone(lonely, addresses[0], kSmallBytes);
  EchoClient among(clients[0], addresses[1], kSmallBytes);
  alone.call().value();
  among.call().value();

  const std::string name = concat("connections-", count);
  const double serverBefore = residentBytes(server.pid()), clientBefore = residentBytes(getpid());
  std::vector<Ref<Echo>> crowd;
  crowd.reserve(count);
  for (Node& client : clients)
    connectCrowd(client, std::span(addresses).subspan(1, std::min(listeners, count - crowd.size())), crowd);
  const auto each = [&](double bytes) { return bytes / static_cast<double>(count); };
  printFigure(name, "server_bytes_each", each(residentBytes(server.pid()) - serverBefore), 0);
  printFigure(name, "client_bytes_each", each(residentBytes(getpid()) - clientBefore), 0);

  std::vector<double> aloneMicros, amongMicros;
  for (int round = 0; round < kScaleRounds; ++round) {
    aloneMicros.push_back(roundTripMicros(alone, time));
    amongMicros.push_back(roundTripMicros(among, time));
  }
  uint64_t connections = 0;
  for (Node& client : clients) {
    client.progress();
    connections += client.gauges().connections;
  }
  if (connections != count) throw Exception(ErrorCode::Failed, "some connections were lost");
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
