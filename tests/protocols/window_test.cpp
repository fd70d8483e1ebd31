// A connection's one window for bulk data, in virtual time.
#include <errand/protocols/messaging.h>
#include <support/pattern.h>

#include "echo.h"

#include <deque>

namespace errand::test {
namespace {

struct TwoWorkers {
  explicit TwoWorkers(Duration latency) : simulation({.latency = latency, .streamBufferBytes = 16 * kMiB}) {
    receiver.listen("*:7000");
    out = sender.connect("receiver:7000");
    out.opened().wait().value();
  }

  /// Every piece is the same memory, at both ends.
  Future<TagInfo> startTransfer(size_t pieces) {
    sources.emplace_back(pieces, Bytes(from));
    destinations.emplace_back(pieces, MutableBytes(into));
    sends.push_back(out.sendTag(1, sources.back(), {.protocol = Protocol::Rendezvous}));
    return receiver.receiveTag({.tag = 1}, destinations.back());
  }

  Simulation simulation;
  Worker receiver{pinnedOptions(), simulation.environment("receiver")};
  Worker sender{pinnedOptions(), simulation.environment("sender")};
  Endpoint out;
  std::vector<std::byte> from = pattern(64 * kKiB, 1), into = canary(64 * kKiB);
  std::deque<std::vector<Bytes>> sources;
  std::deque<std::vector<MutableBytes>> destinations;
  std::vector<Future<>> sends;
};

BOOST_AUTO_TEST_SUITE(window)

BOOST_AUTO_TEST_CASE(a_small_message_waits_behind_one_window_however_many_transfers_there_are) {
  TwoWorkers rig(20us);
  rig.simulation.slowReads("receiver", 1'000'000'000);
  const auto timeOfSmallMessage = [&] {
    const TimePoint began = rig.simulation.now();
    auto received = rig.receiver.receiveTag({.tag = 2}, {});
    BOOST_TEST(succeeded(rig.out.sendTag(2, {}).wait()));
    BOOST_TEST(succeeded(received.wait()));
    return rig.simulation.now() - began;
  };
  timeOfSmallMessage();
  std::vector<Future<TagInfo>> transfers;
  transfers.reserve(512);
  for (int i = 0; i < 512; ++i) transfers.push_back(rig.startTransfer(1));
  Duration longest{};
  int sent = 0;
  for (; !transfers.back().ready(); ++sent) longest = std::max(longest, timeOfSmallMessage());
  BOOST_TEST(sent > 30);
  BOOST_TEST((longest > 200us && longest < 1ms), "the longest took " << longest.count() << " ns");
}

BOOST_AUTO_TEST_CASE(it_grows_until_a_long_path_is_full) {
  TwoWorkers rig(10ms);
  const TimePoint began = rig.simulation.now();
  BOOST_TEST(succeeded(rig.startTransfer(1536).wait()));
  // A round trip takes 20 to 30 ms, and the stream holds 16 of these 96 MiB. At 4 MiB it would take over 24.
  const auto roundTrips = (rig.simulation.now() - began) / 25ms;
  BOOST_TEST(roundTrips <= 16, "it took " << roundTrips << " round trips");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
