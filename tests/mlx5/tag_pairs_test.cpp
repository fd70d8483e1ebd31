// One random sequence of sends, receives and cancels makes the same pairs in software and on the device.
#include <nic/control.h>

#include <conformance/worker_rig.h>

#include <random>

namespace errand::test {
namespace {

/// With one sender at a time, the pairs do not depend on when messages arrive. So it lets them arrive only
/// before a cancel or a change of sender, and otherwise leaves posts and arrivals to race.
class Pairing : WorkerRig {
 public:
  Pairing(uint64_t seed, bool offloaded) : dice_(seed) {
    senderOptions.tagOffload = receiverOptions.tagOffload = offloaded;
    start();
    routes_ = {out, connect(addWorker(senderOptions)).first, receiver->connectToSelf()};
    receiver->onMessage(0, [](Message&) {});
  }

  /// For each receive, and then for each message that none took, what it came to.
  std::vector<std::string> run() {
    // Some runs fill the list, and some keep it empty.
    const uint64_t receivesInTen = 3 + dice_() % 4;
    for (int step = 0; step < 250; ++step) {
      dice_() % 10 < receivesInTen ? receive() : send();
      const uint64_t then = dice_() % 20;
      if (then == 0) cancel();
      if (then == 1) {
        letArrive();
        route_ = dice_() % routes_.size();
      }
      if (then < 8) sender->progress();
      if (then % 3 == 0) nic_model::settle();
      if (then % 5 == 0) receiver->progress();
    }
    return outcomes();
  }

  Counters counters() const { return receiver->counters(); }

 private:
  void letArrive() { finish(routes_[route_].send(0, {}, {}, {.sync = true})).value(); }

  void send() {
    constexpr size_t kBases[] = {0, 0, 0, 3000, 20'000, 70'000};
    // Its size tells which it is.
    const size_t sizeBytes = kBases[dice_() % std::size(kBases)] + sends_.size();
    const SendOptions options{.protocol = dice_() % 5 == 0 ? Protocol::Rendezvous : Protocol::Auto,
                              .sync = dice_() % 4 == 0};
    const uint64_t tag = dice_() % 4;
    sends_.push_back(
        routes_[route_].sendTag(tag, sources_.emplace_back(pattern(sizeBytes, sizeBytes)), options));
  }

  void receive() {
    constexpr size_t kRooms[] = {71'000, 71'000, 71'000, 40'000, 300};
    TagFilter filter{.tag = dice_() % 4};
    if (dice_() % 16 == 0) filter.mask = dice_() % 2;
    if (dice_() % 16 == 0) filter.from = in;
    receives_.push_back(
        receiver->receiveTag(filter, landings_.emplace_back(canary(kRooms[dice_() % std::size(kRooms)]))));
  }

  void cancel() {
    letArrive();
    if (!receives_.empty())
      receives_[receives_.size() - 1 - dice_() % std::min<size_t>(receives_.size(), 8)].cancel();
  }

  std::vector<std::string> outcomes() {
    letArrive();
    for (Future<TagInfo>& receive : receives_) receive.cancel();
    std::vector<std::string> all;
    for (size_t i = 0; i < receives_.size(); ++i) {
      const Result<TagInfo> info = finish(receives_[i]);
      const size_t sizeBytes = info ? info->sizeBytes : info.error().sizeBytes();
      const size_t landed = std::min(sizeBytes, landings_[i].size());
      const ByteList whole = pattern(sizeBytes, sizeBytes);
      BOOST_REQUIRE_MESSAGE(std::equal(whole.data(), whole.data() + landed, landings_[i].data()) &&
                                isCanary(Bytes(landings_[i]).subspan(landed)),
                            "receive " << i << " of " << sizeBytes << " bytes is damaged");
      all.push_back(std::to_string(sizeBytes) + " " +
                    std::string(info ? "whole" : toString(info.error().code())));
    }
    while (auto message = receiver->claimTag({.mask = 0}))
      all.push_back(std::to_string(finish(message->keep())->size()) + " left over");
    for (Future<>& each : sends_) all.emplace_back(finish(each) ? "sent" : "failed");
    teardown();
    return all;
  }

  std::mt19937_64 dice_;
  std::vector<Endpoint> routes_;
  size_t route_ = 0;
  std::deque<ByteList> sources_, landings_;
  std::vector<Future<>> sends_;
  std::vector<Future<TagInfo>> receives_;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(only_tag_offload)

BOOST_AUTO_TEST_CASE(software_and_the_device_make_the_same_pairs) {
  Counters sum;
  for (uint64_t seed = 1; seed <= quickOrFull(8, 300); ++seed) {
    BOOST_TEST_CONTEXT("seed " << seed) {
      const std::vector<std::string> expected = Pairing(seed, false).run();
      Pairing offloaded(seed, true);
      BOOST_TEST(offloaded.run() == expected, boost::test_tools::per_element());
      sum.tagOffloadMatches += offloaded.counters().tagOffloadMatches;
      sum.tagOffloadMisses += offloaded.counters().tagOffloadMisses;
      sum.tagOffloadRemovals += offloaded.counters().tagOffloadRemovals;
      sum.tagOffloadReads += offloaded.counters().tagOffloadReads;
    }
  }
  BOOST_TEST_MESSAGE(sum.tagOffloadMatches << " matches, " << sum.tagOffloadMisses << " misses, "
                                           << sum.tagOffloadRemovals << " removals, " << sum.tagOffloadReads
                                           << " reads");
  BOOST_TEST(std::min({sum.tagOffloadMatches, sum.tagOffloadMisses, sum.tagOffloadRemovals,
                       sum.tagOffloadReads}) > 0U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
