// The block_cache example, as processes and in the simulator.
#include <block_cache/load.h>
#include <block_cache/store.h>

#include "etcd_cluster.h"

namespace errand::test {
namespace {

constexpr const char* kCacheList = "127.0.0.1:7001,127.0.0.1:7002,127.0.0.1:7003";

/// Three nodes of 64 pages each, under a load of 128 keys.
struct CacheProcesses : Hosted {
  void start(const std::string& given) {
    members = given;
    for (size_t i = 0; i < 3; ++i) serve(i);
    load.emplace(Words{"block_cache", "load", members, "128"}, environment);
    awaitHits();
  }
  void serve(size_t index) {
    const std::string address = "127.0.0.1:" + std::to_string(7001 + index);
    servers[index].emplace(Words{"block_cache", "serve", address, members, "4MiB"}, environment).address();
    if (!members.starts_with("etcd:")) return;
    const auto cluster = watcher.cluster<Peer>("cache", Members::etcd(members));
    until([&] { return cluster.usable(address); });
  }
  /// Until the load has had 100 more, counted from its next report.
  void awaitHits() {
    const auto nextCount = [&] {
      load->discardOut();
      return std::stoul(load->awaitOut(" ([0-9]+) hits"));
    };
    const TimePoint limit = now() + patience();
    for (const auto from = nextCount(); nextCount() < from + 100;) BOOST_REQUIRE(now() < limit);
  }
  Outcome finishLoad() {
    load->signal(SIGTERM);
    return load->finish();
  }

  std::string members;
  Words environment{"ERRAND_MAX_RECONNECT_DELAY=100ms",
#ifdef ERRAND_TLS
                    "ERRAND_TLS_CLUSTER_KEY=0123456789abcdef0123456789abcdef"
#endif
  };
  Node& watcher = addNode();
  std::optional<Program> servers[3], load;
};

/// The same classes on three simulated hosts, which can crash.
struct SimulatedCache {
  explicit SimulatedCache(uint64_t seed = 1, size_t pages = 64) : sim({.seed = seed, .latency = 1ms}) {
    for (const std::string host : {"a", "b", "c"}) {
      sim.addHost(host, [this, host, pages] {
        auto node = std::make_shared<Node>(plainOptions(), sim.environment(host));
        const PagePool pool(node->allocate(pages * block_cache::kPageBytes).value(), block_cache::kPageBytes);
        node->publish("cache", node->spawn<block_cache::PageStore>(
                                   node->cluster<block_cache::Store>("cache", members()), pool));
        node->listen("*:7000");
        return node;
      });
    }
  }
  static Members members() { return Members::parse("a:7000,b:7000,c:7000"); }

  std::vector<block_cache::Page> pagesNamed(const std::string& stem, size_t count) {
    std::vector<block_cache::Page> pages;
    for (size_t i = 0; i < count; ++i)
      pages.push_back({stem + std::to_string(i), memory.emplace_back(block_cache::kPageBytes)});
    return pages;
  }
  size_t countFound(block_cache::Client& cache, std::vector<block_cache::Page>& pages) {
    client.start(cache.get(pages)).wait().value();
    return std::ranges::count(pages, true, &block_cache::Page::found);
  }

  std::list<std::vector<std::byte>> memory;
  Simulation sim;
  Node client{plainOptions(), sim.environment("client")};
};

}  // namespace

BOOST_AUTO_TEST_SUITE(block_cache_example)

BOOST_FIXTURE_TEST_CASE(a_rolling_restart_under_load_fails_no_request, CacheProcesses) {
  const EtcdCluster etcd(*this, 1);
  start(etcd.address("cache"));
  for (size_t i = 0; i < 3; ++i) {
    servers[i]->signal(SIGTERM);
    BOOST_TEST(servers[i]->finish().status == 0);
    serve(i);
    awaitHits();
  }
  BOOST_TEST(finishLoad().is(0, "in all: .* [1-9][0-9]* evictions, 0 wrong pages, 0 failed"));
}

BOOST_FIXTURE_TEST_CASE(a_killed_and_a_frozen_node_cause_no_wrong_page, CacheProcesses) {
  start(kCacheList);
  servers[0].reset();
  awaitHits();
  serve(0);
  awaitHits();
  servers[1]->freeze();
  awaitHits();
  servers[1]->signal(SIGCONT);
  awaitHits();
  BOOST_TEST(matches(finishLoad().out, "in all: .* 0 wrong pages"));
  BOOST_TEST(run({"block_cache", "serve"}).is(2, "Usage"));
  BOOST_TEST(run({"block_cache", "serve", "127.0.0.1:0", kCacheList, "lots"}).is(1, "expected a size"));
}

BOOST_FIXTURE_TEST_CASE(a_page_outlives_either_of_its_nodes_and_a_frozen_one_delays_no_read, SimulatedCache) {
  block_cache::Client cache(client, members());
  auto pages = pagesNamed("k", 12);
  for (const char* lost : {"a", "b", "c"}) {
    client.start(cache.put(pages)).wait().value();
    sim.stall(lost, 1s);
    const TimePoint start = sim.now();
    BOOST_TEST(countFound(cache, pages) == pages.size());
    BOOST_TEST((sim.now() - start < 100ms));
    sim.runFor(2s);
    sim.restart(lost);
    BOOST_TEST(countFound(cache, pages) == pages.size());
    sim.runFor(1min);
  }
}

BOOST_FIXTURE_TEST_CASE(a_hedge_that_an_empty_replica_wins_is_no_miss, SimulatedCache) {
  block_cache::Client cache(client, members());
  auto pages = pagesNamed("k", 24);
  client.start(cache.put(pages)).wait().value();
  sim.restart("b");
  sim.runFor(1min);
  BOOST_TEST(countFound(cache, pages) == pages.size());
  sim.stall("a", 50ms);
  BOOST_TEST(countFound(cache, pages) == pages.size());
  BOOST_TEST(client.counters().hedges > 0U);
}

BOOST_AUTO_TEST_CASE(leased_pages_stay_until_their_holder_falls_silent) {
  SimulatedCache rig(1, 8);
  Node holder(plainOptions(), rig.sim.environment("holder"));
  block_cache::Client cache(rig.client, rig.members()), holding(holder, rig.members());
  auto kept = rig.pagesNamed("kept", 4), others = rig.pagesNamed("other", 40);
  const auto churn = [&] {
    for (size_t i = 0; i < others.size(); ++i)
      rig.client.start(cache.put(std::span(others).subspan(i, 1))).wait().value();
  };
  rig.client.start(cache.put(kept)).wait().value();
  const auto leases = holder.start(holding.lease(kept)).wait().value();
  rig.sim.runFor(1min);
  churn();
  BOOST_TEST(rig.countFound(cache, kept) == 4U);
  rig.sim.stall("holder", 1h);
  rig.sim.runFor(15s);
  churn();
  BOOST_TEST(rig.countFound(cache, kept) == 0U);
}

BOOST_AUTO_TEST_CASE(random_faults_cause_no_wrong_page_and_it_recovers) {
  uint64_t outages = 0;
  for (uint64_t seed = 1; seed <= quickOrFull(2, 100); ++seed) {
    SimulatedCache rig(seed);
    block_cache::Load load(rig.client, rig.members(), 96);
    rig.sim.setFaults({.delay = 0.05,
                       .stallsPerSecond = 20,
                       .resetsPerSecond = 20,
                       .partitionsPerSecond = 10,
                       .crashesPerSecond = 5,
                       .maxOutage = 100ms});
    for (int i = 0; i < 40; ++i) rig.client.start(load.runBatch()).wait().value();
    for (const Fault fault : {Fault::Stall, Fault::Reset, Fault::Partition, Fault::Crash})
      outages += rig.sim.count(fault);
    rig.sim.heal();
    rig.sim.runFor(1min);
    const uint64_t failedBefore = load.failed, hitsBefore = load.hits;
    for (int i = 0; i < 10; ++i) rig.client.start(load.runBatch()).wait().value();
    BOOST_TEST((load.wrong == 0 && load.failed == failedBefore && load.hits > hitsBefore),
               "seed " << seed << ": " << load.report());
  }
  BOOST_TEST(outages >= 10U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
