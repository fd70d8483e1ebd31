// Ten minutes of everything at once, in which nothing may pile up.
#include <support/own_process.h>

#include <malloc.h>

#include <random>

#include "rig.h"
#include "spy.h"

namespace errand::test {
namespace {

/// Anonymous and shared, so Buffers and rings too.
size_t residentBytes() {
  const std::string status = contentsOf("/proc/self/status");
  const auto line = [&](const std::string& name) {
    return std::stoull(status.substr(status.find(name) + name.size()));
  };
  return (line("RssAnon:") + line("RssShmem:")) * kKiB;
}

/// One client stays, and others come and go, as do servers in other processes.
struct Soak : Rig {
  void setup() {
    // So that a full cache of Buffers does not hide a leak of less than a twentieth of it.
    serverOptions.bufferCacheBytes = clientOptions.bufferCacheBytes = 0;
    start();
    actor->onScript = [this](NoteCall call) -> Task<> {
      const Local<Prober> helper = server->spawnOwned<Prober>();
      NoteRequest request = noted(helper.ref().echoRequest(), 1, 100);
      (co_await request.send()).value();
      if (call.params().getTag() % 2 == 0) throw std::runtime_error("on purpose");
    };
  }

  void round() {
    Options options = clientOptions;
    options.transports = dice() % 2 == 0 ? "tcp" : "shm,tcp";
    Node& visitor = addNode(options);
    mix(*client, probe);
    mix(visitor, visitor.connect<Probe>(address + "/probe"));
    if (dice() % 2 == 0) (void)finish(visitor.drain());
    destroy(visitor);
    if (dice() % 8 == 0) loseAServer();
    until([&] { return server->gauges().connections == 1; });
    untilAtRest();
    actor->started.clear();
    actor->interruptions.clear();
  }

  void mix(Node& caller, const Ref<Probe>& target) {
    std::vector<std::pair<PendingNote, size_t>> echoes;
    for (uint64_t tag = 0; tag < 300; ++tag, ++calls) {
      const size_t dataBytes = dice() % 30 == 0 ? dice() % kMiB : dice() % 2000;
      NoteRequest request = noted(target.mirrorRequest(), tag, dataBytes);
      if (dice() % 30 == 0) request.setBulk(request.attach(patternBuffer(caller, dice() % (2 * kMiB), tag)));
      echoes.emplace_back(request.send(), dataBytes);
      switch (dice() % 20) {
        case 0:
          noted(target.scriptRequest(), dice()).metadata("key", "value").send().then([](const auto&) {});
          break;
        case 1:
          noted(target.echoRequest(), tag, dataBytes).timeout(100us).send().then([](const auto&) {});
          break;
        case 2:
          noted(target.echoRequest(), tag, dataBytes).send().cancel();
          break;
        case 3:
          noted(target.echoRequest(), tag).sendOneWay();
          break;
        case 4:
          turn();
          break;
        default:
          break;
      }
    }
    for (uint64_t tag = 0; tag < echoes.size(); ++tag) {
      if (!isNote(finish(echoes[tag].first).value(), tag, echoes[tag].second))
        BOOST_FAIL("a reply is damaged");
    }
    (void)server->prometheusText();
  }

  void loseAServer() {
    ChildProcess child(kServer, withOptions({freshAddress()}, testOptions()));
    const Ref<Probe> doomed = connect(*client, hear(child, "listening on "));
    mix(*client, doomed);
    PendingNote held = noted(doomed.holdRequest(), 0, kMiB).send();
    child.kill();
    BOOST_REQUIRE(failed(finish(held), ErrorCode::Disconnected));
  }

  std::mt19937_64 dice;
  uint64_t calls = 0;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(only_soak)

BOOST_FIXTURE_TEST_CASE(descriptors_stay_level_and_memory_grows_under_five_percent, Soak) {
  const Duration tenth = std::stoi(variable("ERRAND_TEST_SOAK_SECONDS", "600")) * 100ms;
  size_t descriptors = 0, warmBytes = 0;
  for (int part = 1; part <= 10; ++part) {
    // What is kept for reuse swings by a megabyte with the sizes of the last calls. A leak lifts the troughs.
    size_t leastBytes = SIZE_MAX;
    for (const TimePoint end = now() + tenth; now() < end;) {
      round();
      malloc_trim(0);
      leastBytes = std::min(leastBytes, residentBytes());
    }
    BOOST_TEST_MESSAGE(calls << " calls: " << leastBytes << " bytes, " << heapBytes() << " on the heap, "
                             << openDescriptors().size() << " descriptors");
    if (part <= 2) {
      descriptors = openDescriptors().size();
      warmBytes = leastBytes;
    }
    BOOST_TEST(openDescriptors().size() == descriptors);
    BOOST_TEST(leastBytes < warmBytes + warmBytes / 20);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
