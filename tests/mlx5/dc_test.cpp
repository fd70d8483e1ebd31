// How mlx5-dc shares its initiators, and recovers them.
#include <malloc.h>

#include "star.h"

namespace errand::test {
namespace {

using namespace detail;
using nic_model::counter;

constexpr const char* kPolicies[] = {"dcs", "dcs-quota", "random"};
// In a link's address.
constexpr size_t kKeyOffset = 32;
constexpr size_t kSecretOffset = 40;
constexpr size_t kSequenceOffset = 46;

/// Memory that the far end of a spoke exposes.
struct Words {
  explicit Words(Spoke& spoke)
      : grant(spoke.far.link->remoteRegions()->exposeRegion(std::as_writable_bytes(std::span(values)),
                                                            kMayRead | kMayWrite | kMayUpdateAtomically)) {}

  uint64_t values[2] = {};
  std::unique_ptr<MemoryGrant> grant;
};

struct OneInitiator : Star {
  OneInitiator() {
    options.mlx5DcInitiators = 1;
    options.mlx5DcPolicy = Mlx5DcPolicy::Random;
  }

  void hold(bool held) { nic_model::set("hold", held ? "on" : "off", centre().context); }
  void post(Spoke& spoke, size_t frames) {
    spoke.near.sendUpTo(spoke.near.wanted + frames);
    centre().loop.flush();
  }
  /// Posts that many writes, of the numbers that follow `last`.
  void write(Spoke& spoke, const Words& words, uint64_t& last, size_t writes, Ending& ending) {
    for (size_t i = 0; i < writes; ++i) {
      spoke.near.link->remoteRegions()->write(words.grant->key, 0, bytesOf(sources.emplace_back(++last)),
                                              ending);
    }
    centre().loop.flush();
  }

  std::deque<uint64_t> sources;
};

BOOST_FIXTURE_TEST_SUITE(only_mlx5_dc, OneInitiator)

BOOST_AUTO_TEST_CASE(ten_thousand_peers_take_no_more_pinned_memory_or_work_than_a_thousand) {
  options.rdmaReceiveBuffers = Options().rdmaReceiveBuffers;
  centre();
  Host& crowd = addHost();
  std::vector<Spoke*> spokes;
  // What one frame each way on every link costs the centre, in work requests for each link.
  const auto growTo = [&](size_t count) {
    while (spokes.size() < count) {
      Spoke& spoke = *spokes.emplace_back(&connect(crowd));
      spoke.near.frameBytes = spoke.far.frameBytes = 64;
    }
    const uint64_t before = centre().counters().rdmaWorkRequests;
    for (Spoke* spoke : spokes) {
      for (Tip* tip : {&spoke->near, &spoke->far}) tip->sendUpTo(tip->wanted + 1);
    }
    size_t done = 0;
    until([&] {
      while (done < count && spokes[done]->far.received == spokes[done]->near.wanted &&
             spokes[done]->near.received == spokes[done]->far.wanted)
        ++done;
      return done == count;
    });
    return (centre().counters().rdmaWorkRequests - before) / count;
  };
  BOOST_TEST(growTo(1000) == 1U);
  const uint64_t pinnedBytes = nic_model::counter("pinned_bytes");
  const uint64_t queuePairs = nic_model::counter("queue_pairs");
  const size_t heapBytes = mallinfo2().uordblks;
  BOOST_TEST(growTo(10'000) == 1U);
  BOOST_TEST(nic_model::counter("pinned_bytes") == pinnedBytes);
  BOOST_TEST(nic_model::counter("queue_pairs") == queuePairs);
  const size_t bytesPerLink = (mallinfo2().uordblks - heapBytes) / (2 * 9000);
  BOOST_TEST_MESSAGE("heap for each link: " << bytesPerLink << " bytes");
  BOOST_TEST(bytesPerLink < 6 * kKiB);
}

BOOST_AUTO_TEST_CASE(with_256_peers_on_4_initiators_none_starves_and_all_finish) {
  options.mlx5DcInitiators = 4;
  options.mlx5DcQuota = 4;
  options.mlx5SendBlocks = 32;
  options.rdmaReceiveBuffers = 2048;
  for (const char* policy : kPolicies) {
    BOOST_TEST_INFO_SCOPE(policy);
    clear();
    options.set("mlx5DcPolicy", policy).value();
    const uint64_t pairs = counter("queue_pairs");
    centre();
    const std::array hosts{&addHost(), &addHost(), &addHost(), &addHost()};
    std::vector<Spoke*> spokes(256);
    for (size_t i = 0; i < spokes.size(); ++i) spokes[i] = &connect(*hosts[i % hosts.size()]);
    BOOST_TEST(counter("queue_pairs") - pairs == 5U * (1 + 4));

    // Nobody stops sending until everybody has been served, past its first credit.
    for (Spoke* spoke : spokes) spoke->near.sendUpTo(SIZE_MAX);
    until([&] { return std::ranges::all_of(spokes, [](Spoke* spoke) { return spoke->far.received > 10; }); });
    for (Spoke* spoke : spokes) spoke->near.wanted = 0;
    until([&] {
      return std::ranges::all_of(spokes,
                                 [](Spoke* spoke) { return spoke->far.received == spoke->near.sent; });
    });
    BOOST_TEST((centre().counters().mlx5InitiatorWaits > 0) ==
               (options.mlx5DcPolicy != Mlx5DcPolicy::Random));
    BOOST_TEST(centre().counters().mlx5InitiatorResets == 0U);
  }
}

BOOST_AUTO_TEST_CASE(a_busy_peer_keeps_its_initiator_or_yields_it_or_shares_it_as_the_policy_says) {
  options.mlx5DcQuota = 8;
  for (const auto& [policy, posted] : {std::pair{"dcs", 24U}, {"dcs-quota", 8U}, {"random", 25U}}) {
    BOOST_TEST_INFO_SCOPE(policy);
    clear();
    options.set("mlx5DcPolicy", policy).value();
    Spoke& busy = connect();
    Spoke& modest = connect();
    const Words words(busy);
    uint64_t last = 0;
    Ending ending;
    hold(true);
    write(busy, words, last, 4, ending);
    post(modest, 1);
    write(busy, words, last, 20, ending);
    BOOST_TEST(centre().counters().rdmaWorkRequests == posted);
    hold(false);
    until([&] { return ending.statuses.size() == last && modest.far.received == 1; });
    BOOST_TEST(words.values[0] == last);
  }
}

BOOST_AUTO_TEST_CASE(those_who_wait_for_an_initiator_or_for_room_are_served_in_the_order_they_came) {
  options.mlx5SendBlocks = 4;
  for (const char* policy : kPolicies) {
    clear();
    options.set("mlx5DcPolicy", policy).value();
    const std::array spokes{&connect(), &connect(lastHost()), &connect(lastHost()), &connect(lastHost())};
    // All add to one word, so that what each finds there is its place.
    const Words words(*spokes[0]);
    uint64_t places[4] = {};
    Ending ending;
    for (const size_t i : {2, 0, 3, 1}) {
      spokes[i]->near.link->remoteRegions()->atomic(words.grant->key, 0, {AtomicUpdate::Operation::Add, 8, 1},
                                                    places[i], ending);
      centre().loop.flush();
    }
    until([&] { return ending.statuses.size() == 4; });
    BOOST_TEST((places[2] == 0 && places[0] == 1 && places[3] == 2 && places[1] == 3), policy);
  }
}

BOOST_AUTO_TEST_CASE(a_dead_peer_fails_alone_and_its_initiator_is_reset_and_used_again) {
  for (const char* policy : kPolicies) {
    BOOST_TEST_INFO_SCOPE(policy);
    clear();
    options.set("mlx5DcPolicy", policy).value();
    const std::array spared{&connect(), &connect()};
    Spoke& struck = connect();
    const uint64_t pairs = counter("queue_pairs");
    nic_model::set("dead", "on", lastHost().context);
    for (int round = 0; round < 3; ++round) {
      for (Spoke* spoke : {spared[0], &struck, spared[1]}) post(*spoke, 2);
    }
    for (Spoke* spoke : spared) exchange(*spoke, 30);
    until([&] { return !struck.near.failure; });
    BOOST_TEST(failed(struck.near.failure, ErrorCode::Disconnected, "does not answer"));
    BOOST_TEST(centre().counters().mlx5InitiatorResets == 1U);
    BOOST_TEST((centre().counters().mlx5Resends > 0) == (options.mlx5DcPolicy == Mlx5DcPolicy::Random));
    BOOST_TEST(counter("queue_pairs") == pairs);
  }
}

BOOST_AUTO_TEST_CASE(what_had_arrived_when_another_peer_failed_the_initiator_is_not_repeated) {
  // They have one target, so that the device does not wait for the first's answer to start on the second.
  Spoke& struck = connect();
  Spoke& spared = connect(lastHost());
  Words words(spared);
  uint64_t previous = 0;
  uint64_t last = 0;
  Ending added;
  Ending written;
  hold(true);
  nic_model::set("lose_ack", 1, centre().context);
  post(struck, 1);
  post(spared, 2);
  spared.near.link->remoteRegions()->atomic(words.grant->key, 8, {AtomicUpdate::Operation::Add, 8, 5},
                                            previous, added);
  write(spared, words, last, 1, written);
  post(spared, 2);
  hold(false);

  until([&] { return !struck.near.failure && !written.statuses.empty(); });
  exchange(spared, 20);
  BOOST_TEST(lastHost().counters().mlx5Duplicates == 4U);
  BOOST_TEST(failed(added.statuses.at(0), ErrorCode::Failed, Delivery::Unknown, "may or may not"));
  BOOST_TEST(succeeded(written.statuses.at(0)));
  BOOST_TEST((words.values[0] == 1 && words.values[1] == 5));

  spared.near.link->remoteRegions()->atomic(words.grant->key, 8, {AtomicUpdate::Operation::Add, 8, 1},
                                            previous, added);
  until([&] { return added.statuses.size() == 2; });
  BOOST_TEST((added.statuses[1].ok() && previous == 5));
}

BOOST_AUTO_TEST_CASE(a_read_that_is_sent_again_does_not_see_a_write_behind_a_fence) {
  Spoke& struck = connect();
  Spoke& spared = connect(lastHost());
  const Words words(spared);
  uint64_t seen = 9;
  uint64_t last = 0;
  Ending ending;
  hold(true);
  nic_model::set("lose_ack", 1, centre().context);
  post(struck, 1);
  spared.near.link->remoteRegions()->read(words.grant->key, 0, std::as_writable_bytes(std::span(&seen, 1)),
                                          ending);
  spared.near.link->remoteRegions()->fence();
  write(spared, words, last, 1, ending);
  BOOST_TEST(centre().counters().rdmaWorkRequests == 2U);
  hold(false);
  until([&] { return ending.statuses.size() == 2; });
  BOOST_TEST(centre().counters().mlx5Resends == 1U);
  BOOST_TEST((seen == 0 && words.values[0] == 1));
}

BOOST_AUTO_TEST_CASE(work_that_is_sent_again_goes_ahead_of_those_who_were_waiting) {
  const bool longAddresses = variable("NIC_MODEL_LINK", "ib") == "roce";
  options.mlx5SendBlocks = longAddresses ? 8 : 6;
  Spoke& struck = connect();
  Spoke& early = connect(lastHost());
  Spoke& late = connect(lastHost());
  const Words words(early);
  uint64_t last = 0;
  Ending ending;
  hold(true);
  nic_model::set("fail_send", 1, centre().context);
  post(struck, 1);
  // These two leave less than four blocks free.
  write(early, words, last, 2, ending);
  const uint64_t posted = centre().counters().rdmaWorkRequests;
  write(late, words, last, 1, ending);
  BOOST_REQUIRE((posted == 3 && centre().counters().rdmaWorkRequests == 3));
  hold(false);
  until([&] { return ending.statuses.size() == last; });
  BOOST_TEST(centre().counters().mlx5Resends == 2U);
  BOOST_TEST(words.values[0] == last);
}

BOOST_AUTO_TEST_CASE(a_link_that_closes_takes_its_work_off_a_shared_initiator_and_spares_the_others) {
  Spoke& leaving = connect();
  Spoke& staying = connect();
  const std::vector<std::byte> source = pattern(64 * kKiB, 1);
  std::vector<std::byte> target = canary(source.size());
  const auto grant = exposeToRead(*leaving.far.link, source);
  Ending ending;
  hold(true);
  post(staying, 2);
  leaving.near.link->remoteRegions()->read(grant->key, 0, target, ending);
  post(leaving, 2);
  post(staying, 2);
  leaving.near.link->close();
  hold(false);
  exchange(staying, 10);
  BOOST_TEST(centre().counters().mlx5Resends == 4U);
  BOOST_TEST((isCanary(target) && ending.statuses.empty() && leaving.far.received == 0));
}

BOOST_AUTO_TEST_CASE(an_initiator_that_fails_through_no_fault_of_a_peer_fails_none) {
  Spoke& spoke = connect();
  exchange(spoke, 5);
  BOOST_TEST(nic_model::failQp(centre().context) == 1);
  exchange(spoke, 20);
  BOOST_TEST(centre().counters().mlx5InitiatorResets == 1U);
}

BOOST_AUTO_TEST_CASE(a_packet_with_a_wrong_token_reaches_nobody) {
  Spoke& good = connect();
  Spoke& forged = connect(lastHost(), [](ByteVector& address) { address[kSecretOffset] ^= std::byte{1}; });
  post(forged, 2);
  exchange(good, 4);
  BOOST_TEST((forged.far.received == 0 && forged.far.failure.ok()));
}

BOOST_AUTO_TEST_CASE(a_packet_for_a_closed_link_does_not_reach_its_successor) {
  Spoke& old = connect();
  old.far.link->close();
  lastHost().loop.progress();
  lastHost().loop.progress();
  Spoke& successor = connect(lastHost());
  post(old, 2);
  exchange(successor, 4);
  BOOST_TEST(succeeded(successor.far.failure));
}

BOOST_AUTO_TEST_CASE(a_gap_in_the_sequence_fails_that_link) {
  centre();
  Spoke& skipping = connect(addHost(), [](ByteVector& address) {
    const uint16_t later = ByteReader(Bytes(address).subspan(kSequenceOffset)).read<uint16_t>() + 1;
    ByteWriter(&address[kSequenceOffset]).write(later);
  });
  post(skipping, 1);
  until([&] { return !skipping.far.failure; });
  BOOST_TEST(failed(skipping.far.failure, ErrorCode::Protocol, "ahead of its turn"));
}

BOOST_AUTO_TEST_CASE(each_target_has_its_own_key_and_refuses_another) {
  ByteVector first;
  centre();
  connect(addHost(), [&](ByteVector& address) { first = address; });
  Spoke& spoke = connect(addHost(), [&](ByteVector& address) {
    std::copy_n(&first[kKeyOffset], sizeof(uint64_t), &address[kKeyOffset]);
  });
  post(spoke, 1);
  until([&] { return !spoke.near.failure; });
  BOOST_TEST(failed(spoke.near.failure, ErrorCode::Disconnected, "remote access error"));
}

BOOST_AUTO_TEST_CASE(a_peer_with_another_mtu_is_declined) {
  constexpr size_t kMtuOffset = 27;
  centre();
  const Status status =
      thrownBy([&] { connect(addHost(), [](ByteVector& address) { address[kMtuOffset] = std::byte{1}; }); });
  BOOST_TEST(failed(status, ErrorCode::Failed, "different MTUs"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
