// What the tests of clusters share.
#pragma once

#include <errand/transport/sim/simulation.h>

#include <support/checks.h>
#include <support/lossy_network.h>
#include <support/scale.h>

#include <poll.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <list>
#include <map>

#include "peer.errand.h"

namespace errand::test {

using namespace std::chrono_literals;
using MemoCall = Call<Memo, Memo>;
using Addresses = std::vector<std::string>;
/// Calls, by the number of the actor that answered. Failures count for kFailed.
using Tally = std::map<uint64_t, int>;
inline constexpr uint64_t kFailed = 999;

class NumberedPeer final : public PeerActor {
 public:
  explicit NumberedPeer(uint64_t number) : number_(number) {}

  Task<> write(MemoCall call) override { return read(call); }
  Task<> read(MemoCall call) override {
    ++calls;
    call.results().setNumber(number_);
    return script ? script(call) : Task<>();
  }

  std::function<Task<>(MemoCall)> script;
  int calls = 0;

 private:
  const uint64_t number_;
};

inline Options plainOptions() {
  Options options;
  options.readEnvironment = false;
  options.transports = "tcp";
  options.waiting = Waiting::Sleep;
  return options;
}

inline uint64_t numberIn(const Result<Reply<Memo>>& reply) { return reply ? reply->getNumber() : kFailed; }

/// A client, and servers on the hosts s0, s1 and so on, whose actors have those numbers. Time is virtual.
struct Simulated {
  explicit Simulated(size_t count = 3) {
    for (size_t i = 0; i < count; ++i) {
      Node& node = *servers.emplace_back(std::make_unique<Node>(plainOptions(), sim.environment(hostOf(i))));
      node.publish("peer", actors.emplace_back(node.spawn<NumberedPeer>(i)));
      addresses.push_back(node.listen("*:7000"));
    }
  }

  static std::string hostOf(size_t server) { return "s" + std::to_string(server); }
  /// Once it is connected to every member that answers.
  Cluster<Peer> warmCluster(const BalanceOptions& options = {}) {
    Cluster<Peer> made = client.cluster<Peer>("peer", Members::list(addresses), options);
    made.among(addresses).writeRequest().send().wait().value();
    sim.runFor(10ms);
    for (const auto& actor : actors) actor->calls = 0;
    return made;
  }
  static Tally tally(const Ref<Peer>& target, int calls, Duration timeout = 100ms) {
    Tally counts;
    for (int i = 0; i < calls; ++i) ++counts[numberIn(target.writeRequest().timeout(timeout).send().wait())];
    return counts;
  }

  Simulation sim;
  Node client{plainOptions(), sim.environment("client")};
  std::vector<std::unique_ptr<Node>> servers;
  std::vector<Local<NumberedPeer>> actors;
  Addresses addresses;
};

/// Real nodes that take turns in the test's thread, on hosts that the test has made. Nothing leaves those.
struct Hosted {
  explicit Hosted(size_t hosts = 1) : network(hosts) { std::filesystem::create_directories(folder); }
  ~Hosted() {
    nodes.clear();
    std::filesystem::remove_all(folder);
  }

  Node& addNode(const Options& options = plainOptions()) { return nodes.emplace_back(options); }
  /// It publishes "peer".
  Node& addServer(uint64_t number, const std::string& address, Options options = plainOptions()) {
    options.allowPlaintext = true;
    Node& node = addNode(options);
    node.publish("peer", actor = node.spawn<NumberedPeer>(number));
    node.listen(address);
    return node;
  }
  void until(const std::function<bool()>& condition, int line = __builtin_LINE()) {
    for (const TimePoint limit = now() + patience(); !condition();) {
      if (now() > limit) BOOST_FAIL("gave up waiting, at line " << line);
      bool worked = false;
      for (Node& node : nodes) worked |= node.progress();
      if (!worked) poll(nullptr, 0, 1);
    }
  }
  template <class T>
  Result<T> finish(Pending<T> pending, int line = __builtin_LINE()) {
    until([&] { return pending.ready(); }, line);
    return pending.wait();
  }
  Result<Reply<Memo>> ask(const Ref<Peer>& target, Duration timeout = 30s) {
    return finish(target.writeRequest().timeout(timeout).send());
  }
  /// Returns its path.
  std::string writeFile(const std::string& name, const std::string& text) const {
    std::ofstream(folder / name) << text;
    return folder / name;
  }

  LossyNetwork network;
  const std::filesystem::path folder = std::filesystem::temp_directory_path() /
                                       ("errand-cluster-" + std::to_string(now().time_since_epoch().count()));
  std::list<Node> nodes;
  /// Of the last server.
  Local<NumberedPeer> actor;
};

}  // namespace errand::test
