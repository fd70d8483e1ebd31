// When the pages of large Buffers are committed, and when they go back to the system.
#include <errand/transport/sim/simulation.h>

#include <support/own_process.h>

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "rig.h"

namespace errand::test {
namespace {

/// Whether or not this process may still touch them.
size_t residentBytes(Bytes bytes) {
  const auto pageBytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  std::vector<unsigned char> pages(bytes.size() / pageBytes);
  BOOST_REQUIRE(mincore(const_cast<std::byte*>(bytes.data()), bytes.size(), pages.data()) == 0);
  return pageBytes * std::ranges::count_if(pages, [](unsigned char page) { return (page & 1) != 0; });
}

BOOST_FIXTURE_TEST_SUITE(memory, Rig)

BOOST_AUTO_TEST_CASE(reading_an_announced_field_commits_nothing_before_its_bytes_come) {
  // An RDMA device pins the whole destination.
  serverOptions.transports = clientOptions.transports = expectedTransport = "tcp";
  start();
  const size_t before = arenaBytes();
  const Buffer announced = client->allocate(1024 * kMiB).value();
  bool reading = false;
  actor->onScript = [&](NoteCall call) -> Task<> {
    pause(*client);
    Pending<Buffer> bytes = call.bulk(call.params().getBulk()).read();
    reading = true;
    (void)co_await bytes;
  };
  NoteRequest request = probe.scriptRequest();
  request.setBulk(request.attach(announced.bytes()));
  PendingNote call = request.send();
  until([&] { return reading; });
  BOOST_TEST(server->gauges().bufferBytes == announced.size());
  BOOST_TEST(arenaBytes() - before < 16 * kMiB);
  call.cancel();
  resume(*client);
  BOOST_TEST(failed(finish(call), ErrorCode::Cancelled));
}

BOOST_AUTO_TEST_CASE(a_large_buffer_that_a_handler_frees_goes_back_over_many_turns) {
  serverOptions.bufferCacheBytes = 0;
  start();
  Buffer buffer = server->allocate(64 * kMiB).value();
  const MutableBytes bytes = buffer.bytes();
  fillCanary(bytes);
  actor->onScript = [&](NoteCall) -> Task<> {
    buffer = {};
    return {};
  };
  PendingNote call = probe.scriptRequest().send();
  size_t left = bytes.size();
  until([&] {
    const size_t before = std::exchange(left, residentBytes(bytes));
    BOOST_REQUIRE(before - left <= 16 * kMiB);
    return left == 0;
  });
  BOOST_TEST(succeeded(finish(call)));
}

BOOST_AUTO_TEST_CASE(an_idle_node_gives_back_its_cached_buffers_and_then_sleeps) {
  Simulation simulation;
  Node node({.readEnvironment = false}, simulation.environment("host"));
  simulation.runFor(1min);
  Buffer buffer = node.allocate(8 * kMiB).value();
  const MutableBytes bytes = buffer.bytes();
  fillCanary(bytes);
  buffer = {};
  simulation.runFor(4s);
  BOOST_TEST(residentBytes(bytes) == bytes.size());
  simulation.runFor(7s);
  BOOST_TEST(residentBytes(bytes) == 0U);
  const uint64_t sleeps = node.counters().sleeps;
  simulation.runFor(1h);
  BOOST_TEST(node.counters().sleeps == sleeps);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
