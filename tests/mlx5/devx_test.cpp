// What needs DEVX, on RC and on DC: its queues and events, tuning, and multi-packet receives.
#include <errand/transport/mlx5/tag_commands.h>
#include <errand/transport/rdma/rc_queue_pair.h>

#include <poll.h>

#include "star.h"

namespace errand::test {
namespace {

struct WithDevx : Star {
  WithDevx() { options.mlx5Devx = true; }

  static bool onDc() { return transportUnderTest() == "mlx5-dc"; }
  static bool onRoce() { return variable("NIC_MODEL_LINK", "ib") == "roce"; }
  /// What `errand info` prints.
  std::string info() { return centre().transports.find(transportUnderTest())->probe().value(); }

  /// The Nth receive CQE at the centre is damaged. Its sender must fail, and no other.
  void checkDamage(const char* kind, uint64_t nth, Spoke& spared) {
    BOOST_TEST_CONTEXT(kind << " in CQE " << nth) {
      Spoke& struck = connect(lastHost());
      struck.near.frameBytes = struck.far.frameBytes = 8000;
      nic_model::settle();
      nic_model::set("damage", kind, centre().context);
      nic_model::set("damage_receive", nth, centre().context);
      struck.far.sendUpTo(3);
      until([&] { return !struck.near.failure; });
      BOOST_TEST(failed(struck.near.failure, ErrorCode::Protocol));
      BOOST_TEST(struck.near.received == 0U);
      struck.far.link->close();
      exchange(spared, 20);
    }
  }
};

/// Only the centre has multi-packet receives.
struct Striding : WithDevx {
  Striding() {
    options.mlx5MultiPacket = true;
    options.rdmaReceiveBuffers = 512;
    options.mlx5DcInitiators = 2;
  }
  ~Striding() { clear(); }

  void start() {
    centre().transports.find(transportUnderTest())->offloadTags(user);
    options.mlx5MultiPacket = false;
  }
  /// Returns once the first packet of a long frame from the last host has come. The rest never leaves.
  void stallInMidMessage(Spoke& spoke) {
    spoke.near.frameBytes = spoke.far.frameBytes = 8000;
    nic_model::set("part_bytes", 256, lastHost().context);
    nic_model::set("bytes_per_second", 1, lastHost().context);
    const uint64_t before = centre().counters().mlx5Strides;
    spoke.far.sendUpTo(1);
    until([&] { return centre().counters().mlx5Strides > before; });
  }

  NoReceives user;
};

BOOST_FIXTURE_TEST_SUITE(only_devx, WithDevx)

BOOST_AUTO_TEST_CASE(queues_are_made_through_devx_only_when_asked) {
  for (const bool asked : {false, true}) {
    clear();
    options.mlx5Devx = asked;
    const uint64_t before = nic_model::counter("devx_queues");
    Spoke& spoke = connect();
    exchange(spoke, 50);
    // The receive queue, and a queue pair or a target and its initiators.
    BOOST_TEST(centre().counters().mlx5DevxQueues == (!asked   ? 0
                                                      : onDc() ? 2 + options.mlx5DcInitiators
                                                               : 2));
    BOOST_TEST((nic_model::counter("devx_queues") > before) == asked);
    BOOST_TEST(contains(info(), asked ? "DEVX queues and events: on" : "DEVX queues and events: off"));
    BOOST_TEST(spoke.near.link->remark().empty());
    if (onDc() && onRoce()) BOOST_TEST(nic_model::counter("target_dscp") == (asked ? 106U >> 2 : 0));
  }
}

BOOST_AUTO_TEST_CASE(where_devx_is_missing_or_not_permitted_verbs_takes_over_and_says_why) {
  options.set("mlx5ReceiveQueue", "true-cyclic").value();
  options.mlx5MultiPacket = true;
  options.mlx5RetryBackoff = 2;
  for (const auto& [setting, value, reason] : {std::tuple{"devx", "off", "DEVX is not available"},
                                               {"devx", "queries", "DEVX is not permitted"},
                                               {"devx_queues", "off", "Operation not permitted"}}) {
    clear();
    const ModelSetting off(setting, value, "on");
    Spoke& spoke = connect();
    exchange(spoke, 20);
    BOOST_TEST(centre().counters().mlx5DevxQueues + centre().counters().mlx5TrueCyclicPosts == 0U);
    const std::string remark = spoke.near.link->remark();
    BOOST_TEST(contains(remark, "without DEVX queues and events: "));
    BOOST_TEST(contains(remark, "without true cyclic receive queue: no DEVX queues"));
    BOOST_TEST(contains(remark, "without multi-packet receives: no DEVX queues"));
    BOOST_TEST(contains(remark, reason));
    BOOST_TEST(contains(info(), reason));
    // That needs commands, and no queues.
    BOOST_TEST((centre().counters().mlx5TunedQueuePairs > 0) == (std::string_view(setting) != "devx"));
  }
}

BOOST_AUTO_TEST_CASE(the_first_kind_of_receive_queue_that_is_possible_is_used_and_its_counters_wrap) {
  const ModelSetting start("counter_start", std::to_string((1 << 24) - 21), "0");
  const ModelSetting reorder("srq_reorder", "4", variable("NIC_MODEL_SRQ_REORDER", "0"));
  options.rdmaReceiveBuffers = 32;
  options.mlx5SendBlocks = 16;
  for (const auto& [kinds, devx, trulyCyclic] : {std::tuple{"true-cyclic, list", true, true},
                                                 {"true-cyclic, cyclic", false, false},
                                                 {"cyclic, true-cyclic", true, false},
                                                 {"list", true, false}}) {
    clear();
    options.set("mlx5ReceiveQueue", kinds).value();
    options.mlx5Devx = devx;
    const uint64_t before = nic_model::counter("cyclic_receives");
    exchange(connect(), 300);
    BOOST_TEST((nic_model::counter("cyclic_receives") - before >= 300) == trulyCyclic, kinds);
    BOOST_TEST((centre().counters().mlx5TrueCyclicPosts >= 150) == trulyCyclic, kinds);
    BOOST_TEST(bool(contains(info(), "true cyclic receive queue: on")) == trulyCyclic, kinds);
  }
}

BOOST_AUTO_TEST_CASE(events_fail_an_idle_queue_pair_and_retire_it_and_wake_a_sleeping_node) {
  Spoke& spoke = connect();
  if (onDc()) {
    // No queue pair belongs to one link.
    BOOST_TEST(centre().counters().mlx5LastWqeEvents == 0U);
    return;
  }
  until([&] { return !centre().loop.progress() && centre().loop.arm(); }, &centre());
  const uint64_t queuePairs = nic_model::counter("queue_pairs");
  // It has no work, and so no CQE tells of this.
  BOOST_TEST(nic_model::failQp(centre().context) == 1);
  pollfd descriptor{centre().loop.environment().descriptor(), POLLIN, 0};
  BOOST_TEST(poll(&descriptor, 1, 0) == 1);
  until([&] { return nic_model::counter("queue_pairs") == queuePairs - 1; }, &centre());
  BOOST_TEST(failed(spoke.near.failure, ErrorCode::Disconnected, "the RDMA queue pair failed"));
  BOOST_TEST(centre().counters().mlx5LastWqeEvents == 1U);
}

BOOST_AUTO_TEST_CASE(a_queue_pair_is_retired_whether_its_last_event_is_lost_or_repeated) {
  for (const uint64_t events : {0, 1, 2}) {
    clear();
    Spoke& spared = connect();
    Spoke& closed = connect(lastHost());
    exchange(closed, 5);
    nic_model::set("last_wqe_events", events, centre().context);
    const uint64_t queuePairs = nic_model::counter("queue_pairs");
    const uint64_t umems = nic_model::counter("umems");
    closed.near.link->close();
    // On DC it has nothing of its own.
    const uint64_t own = onDc() ? 0 : 1;
    until([&] { return nic_model::counter("queue_pairs") == queuePairs - own; }, &centre());
    // Its ring can be unpinned only once it has gone.
    BOOST_TEST(nic_model::counter("umems") == umems - own);
    exchange(spared, 20);
    BOOST_TEST(centre().counters().mlx5LastWqeEvents == std::min(events, own));
  }
}

BOOST_AUTO_TEST_CASE(a_card_needs_neither_error_events_nor_a_free_running_clock) {
  for (const char* lacking : {"devx_error_events", "free_running_clock"}) {
    clear();
    const ModelSetting off(lacking, "off", "on");
    Spoke& spoke = connect();
    exchange(spoke, 20);
    BOOST_TEST(centre().counters().mlx5DevxQueues >= 2U);
    if (onDc()) continue;
    nic_model::failQp(centre().context);
    spoke.near.sendUpTo(21);
    until([&] { return !spoke.near.failure; });
  }
}

BOOST_AUTO_TEST_CASE(queues_that_cannot_all_be_made_leave_nothing_behind) {
  Host& host = centre();
  const auto tryLink = [&] {
    const Address here{"127.0.0.1"};
    return host.transports.find(transportUnderTest())->createLink({true, here, here, 0}).status();
  };
  const uint64_t queuePairs = nic_model::counter("queue_pairs");
  const uint64_t umems = nic_model::counter("umems");
  // On DC that is enough for the target and one initiator.
  nic_model::set("max_qps", onDc() ? 2 : 0, host.context);
  BOOST_TEST(contains(tryLink().error().message(), "creating a queue pair through DEVX"));
  BOOST_TEST(nic_model::counter("queue_pairs") == queuePairs);
  // The receive queue stays.
  BOOST_TEST(nic_model::counter("umems") == umems + 1);
  nic_model::set("max_qps", 8192, host.context);
  exchange(connect(), 20);
}

BOOST_AUTO_TEST_CASE(a_node_whose_card_has_been_removed_can_sleep) {
  for (const bool devx : {false, true}) {
    BOOST_TEST_INFO_SCOPE("mlx5Devx is " << devx);
    clear();
    options.mlx5Devx = devx;
    Spoke& spoke = connect();
    exchange(spoke, 5);
    nic_model::set("removed", "on", centre().context);
    until([&] { return !spoke.near.failure; }, &centre());
    pollfd descriptor{centre().loop.environment().descriptor(), POLLIN, 0};
    until([&] { return !centre().loop.progress() && centre().loop.arm() && poll(&descriptor, 1, 0) == 0; },
          &centre());
    BOOST_TEST(failed(spoke.near.failure, ErrorCode::Disconnected));
  }
}

BOOST_AUTO_TEST_CASE(acks_and_retries_are_tuned_with_either_kind_of_queue) {
  options.mlx5PacketsPerAck = 4;
  options.mlx5RetryBackoff = 2;
  for (const bool devx : {false, true}) {
    clear();
    options.mlx5Devx = devx;
    Spoke& lost = connect();
    nic_model::set("dead", "on", lastHost().context);
    Spoke& spared = connect();
    BOOST_TEST(nic_model::counter("packets_per_ack") == 4U);
    BOOST_TEST(centre().counters().mlx5TunedQueuePairs == (onDc() ? options.mlx5DcInitiators : 2));
    BOOST_TEST(contains(info(), "ack frequency and backoff: on"));
    nic_model::set("timeout_us", 100, centre().context);
    lost.near.sendUpTo(1);
    until([&] { return !lost.near.failure; });
    BOOST_TEST(nic_model::counter("last_timeout_us") == 100U << detail::kRetries);
    // On DC this takes the initiator that has been reset.
    exchange(spared, 20);
  }
}

BOOST_AUTO_TEST_CASE(retries_take_no_longer_in_all_with_a_backoff) {
  options.peerTimeout = std::chrono::seconds(10);
  // 8, 255 and 21,845 times the first timeout come to between 2.5 and 5 s.
  BOOST_TEST(detail::ackTimeoutFor(options, 1) == 17);
  BOOST_TEST(detail::ackTimeoutFor(options, 2) == 12);
  BOOST_TEST(detail::ackTimeoutFor(options, 4) == 5);
}

BOOST_AUTO_TEST_CASE(values_out_of_range_are_refused) {
  for (const auto& [name, value] : {std::pair{"mlx5PacketsPerAck", "0"},
                                    {"mlx5PacketsPerAck", "3"},
                                    {"mlx5PacketsPerAck", "512"},
                                    {"mlx5RetryBackoff", "0"},
                                    {"mlx5RetryBackoff", "8"},
                                    {"mlx5ReceiveQueue", ""},
                                    {"mlx5ReceiveQueue", "list, ring"}}) {
    BOOST_TEST(failed(options.set(name, value), ErrorCode::InvalidArgument, "expected"));
  }
}

BOOST_AUTO_TEST_CASE(a_malformed_completion_fails_its_peer_alone) {
  Spoke& spared = connect();
  for (const char* kind : {"length", "entry"}) checkDamage(kind, 1, spared);
}

BOOST_FIXTURE_TEST_CASE(fragments_of_several_senders_are_put_together_among_fillers, Striding) {
  const ModelSetting parts("part_bytes", "256", "65536");
  const ModelSetting pace("bytes_per_second", "1000000000", "0");
  const ModelSetting fillers("filler_every", "5", "0");
  for (const char* kind : {"list", "cyclic", "true-cyclic"}) {
    clear();
    options.set("mlx5ReceiveQueue", kind).value();
    options.mlx5MultiPacket = true;
    start();
    const std::array spokes{&connect(), &connect(), &connect(lastHost())};
    // Every other frame fills a packet, and all together go round the queue.
    for (Spoke* spoke : spokes) spoke->far.sendUpTo(400);
    for (Spoke* spoke : spokes) until([&] { return spoke->near.received == 400; });
    const Counters& counted = centre().counters();
    BOOST_TEST(counted.mlx5Reassemblies == 600U);
    BOOST_TEST(counted.mlx5Fillers >= 300U);
    BOOST_TEST(counted.mlx5PartialsDropped == 0U);
  }
}

BOOST_FIXTURE_TEST_CASE(a_malformed_fragment_fails_its_peer_alone, Striding) {
  start();
  Spoke& spared = connect();
  for (const char* kind : {"length", "stride", "first", "last", "entry"}) {
    for (const uint64_t nth : {1, 2}) checkDamage(kind, nth, spared);
  }
}

BOOST_FIXTURE_TEST_CASE(a_partial_message_holds_up_nobody_and_is_freed_when_its_peer_fails, Striding) {
  start();
  Spoke& spared = connect();
  Spoke& stalled = connect();
  stallInMidMessage(stalled);
  exchange(spared, 600);
  BOOST_TEST(centre().counters().mlx5PartialsDropped == 0U);
  nic_model::set("dead", "on", lastHost().context);
  stalled.near.sendUpTo(1);
  until([&] { return !stalled.near.failure; });
  BOOST_TEST(centre().counters().mlx5PartialsDropped == 1U);
  BOOST_TEST(stalled.near.received == 0U);
}

BOOST_FIXTURE_TEST_CASE(a_message_that_is_cut_off_by_a_reset_comes_whole_or_not_at_all, Striding) {
  start();
  Spoke& spoke = connect();
  stallInMidMessage(spoke);
  nic_model::set("bytes_per_second", 0, lastHost().context);
  nic_model::failQp(lastHost().context);
  // Only DC sends it again.
  until([&] { return onDc() ? spoke.near.received == 1 : !spoke.far.failure; });
  if (!onDc()) spoke.near.link->close();
  BOOST_TEST(spoke.near.received == (onDc() ? 1U : 0U));
  BOOST_TEST(centre().counters().mlx5PartialsDropped == 1U);
}

BOOST_FIXTURE_TEST_CASE(a_peer_whose_packets_are_smaller_than_a_stride_is_declined, Striding) {
  start();
  options.rdmaMtuBytes = 512;
  Host& peer = addHost();
  const Address here{"127.0.0.1"};
  const auto linkOf = [&](Host& host) {
    return host.transports.find(transportUnderTest())->createLink({&host != &peer, here, here, 0}).value();
  };
  BOOST_TEST(failed(linkOf(centre())->connect(linkOf(peer)->address()), ErrorCode::Failed, "MTU"));
}

BOOST_FIXTURE_TEST_CASE(too_few_buffers_for_strides_leave_whole_ones_and_a_reason, Striding) {
  options.rdmaReceiveBuffers = 66 + detail::SlotPool::kSlabSlots;
  options.rdmaMtuBytes = onRoce() ? 256 : 4096;
  start();
  Spoke& spoke = connect();
  exchange(spoke, 20);
  BOOST_TEST(contains(spoke.near.link->remark(), "without multi-packet receives: they need "));
  BOOST_TEST(centre().counters().mlx5Strides == 0U);
}

// The model never gives two hosts' queue pairs one number, as real cards do.
BOOST_AUTO_TEST_CASE(dc_senders_with_one_number_are_told_apart_by_lid_or_gid) {
  const auto sourceOf = [](uint32_t number, uint16_t lid, std::optional<uint8_t> gid) {
    mlx5_cqe64 halves[2] = {};
    halves[1].slid = lid;
    halves[1].flags_rqpn = htobe32(number | (gid ? 1 << 29 : 0));
    reinterpret_cast<uint8_t*>(halves)[64 - 40 + 15] = gid.value_or(0);
    return detail::mlx5::TagCqe(detail::mlx5::Cqe(halves[1])).source(true);
  };
  BOOST_TEST((sourceOf(7, 1, {}) != sourceOf(7, 2, {}) && sourceOf(7, 1, {}) != sourceOf(8, 1, {})));
  BOOST_TEST((sourceOf(7, 1, 1) != sourceOf(7, 1, 2) && sourceOf(7, 1, 1) != sourceOf(8, 1, 1)));
  BOOST_TEST((sourceOf(7, 1, 1) == sourceOf(7, 2, 1)));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
