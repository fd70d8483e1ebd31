// Each fault that can be injected really happens.

#include <algorithm>
#include <chrono>

#include "rig.h"

namespace rig {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

BOOST_FIXTURE_TEST_SUITE(faults, Fixture)

BOOST_AUTO_TEST_CASE(delay_and_a_slow_link_make_work_take_at_least_that_long) {
  Pair pair;
  pair.a.set("delay_us", 30000);
  Clock::time_point start = Clock::now();
  BOOST_TEST(pair.run({.opcode = IBV_WR_RDMA_WRITE}) == IBV_WC_SUCCESS);
  BOOST_CHECK(Clock::now() - start >= 29ms);

  pair.a.set("delay_us", 0);
  pair.a.set("bytes_per_second", 20 << 20);
  start = Clock::now();
  BOOST_TEST(pair.run({IBV_WR_RDMA_READ, pair.a.range(0, 1 << 20), pair.b.range(0, 0)}) == IBV_WC_SUCCESS);
  BOOST_CHECK(Clock::now() - start >= 45ms);
}

BOOST_AUTO_TEST_CASE(hold_stops_one_context_until_it_is_lifted) {
  Pair pair;
  pair.a.set("hold", 1);
  pair.send();
  post(pair.bQp, {.opcode = IBV_WR_RDMA_WRITE});
  BOOST_TEST(pair.b.await().opcode == IBV_WC_RDMA_WRITE);
  BOOST_TEST(pair.b.quiet());
  pair.a.set("hold", 0);
  BOOST_TEST(pair.b.await().opcode == IBV_WC_RECV);
}

BOOST_AUTO_TEST_CASE(a_message_is_acknowledged_while_its_completion_is_held) {
  Pair pair;
  pair.b.set("hold_completions", 1);
  pair.send();
  BOOST_TEST(pair.a.await().status == IBV_WC_SUCCESS);
  BOOST_TEST(pair.b.quiet());
  pair.b.set("hold_completions", 0);
  BOOST_TEST(pair.b.await().opcode == IBV_WC_RECV);
}

BOOST_AUTO_TEST_CASE(deregistration_stops_a_transfer_in_the_middle) {
  Pair pair;
  pair.a.set("bytes_per_second", 1 << 20);
  post(pair.aQp, {IBV_WR_RDMA_READ, pair.a.range(0, 1 << 20), pair.b.range(0, 0)});
  waitUntil([&] { return counted("read_bytes") != 0; });
  ibv_dereg_mr(std::exchange(pair.b.mr, nullptr));
  BOOST_TEST(pair.a.await().status == IBV_WC_REM_ACCESS_ERR);
  BOOST_TEST(counted("read_bytes") < 1U << 20);
}

BOOST_AUTO_TEST_CASE(srq_reorder_shuffles_buffers_but_not_messages) {
  for (uint64_t window : {0, 8}) {
    Pair pair({}, {}, {.srq = true});
    pair.b.set("srq_reorder", window);
    for (uint32_t i = 0; i < 40; ++i) pair.b.receive(nullptr, pair.b.range(i * 100, 100), i);
    std::vector<uint64_t> buffers;
    for (uint32_t i = 0; i < 40; ++i) {
      pair.run({.local = pair.a.range(0, 50 + i)});
      ibv_wc received = pair.b.await();
      BOOST_TEST(received.byte_len == 50 + i);
      BOOST_CHECK(pair.b.bytes(received.wr_id * 100, 50 + i) == pair.a.bytes(0, 50 + i));
      buffers.push_back(received.wr_id);
    }
    BOOST_TEST(std::ranges::is_sorted(buffers) == (window == 0));
    std::ranges::sort(buffers);
    BOOST_CHECK(std::ranges::adjacent_find(buffers) == buffers.end());
  }
}

BOOST_AUTO_TEST_CASE(fail_send_fails_that_wqe_undelivered_and_flushes_the_rest) {
  Pair pair;
  pair.a.set("syndrome", MLX5_CQE_SYNDROME_REMOTE_OP_ERR);
  pair.a.set("fail_send", 2);
  for (int i = 0; i < 3; ++i) pair.send();
  for (ibv_wc_status status : {IBV_WC_SUCCESS, IBV_WC_REM_OP_ERR, IBV_WC_WR_FLUSH_ERR}) {
    BOOST_TEST(pair.a.await().status == status);
  }
  BOOST_TEST(pair.b.await().status == IBV_WC_SUCCESS);
  BOOST_TEST(pair.b.quiet());
}

BOOST_AUTO_TEST_CASE(lose_ack_fails_a_wqe_that_was_delivered) {
  Pair pair;
  pair.a.set("lose_ack", 1);
  pair.send();
  BOOST_TEST(pair.a.await().status == IBV_WC_RETRY_EXC_ERR);
  BOOST_TEST(pair.b.await().status == IBV_WC_SUCCESS);
}

BOOST_AUTO_TEST_CASE(fail_receive_fails_that_message_on_both_sides) {
  Pair pair;
  pair.b.set("fail_receive", 2);
  pair.send();
  pair.send();
  for (ibv_wc_status status : {IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR})
    BOOST_TEST(pair.b.await().status == status);
  for (ibv_wc_status status : {IBV_WC_SUCCESS, IBV_WC_REM_OP_ERR})
    BOOST_TEST(pair.a.await().status == status);
}

BOOST_AUTO_TEST_CASE(one_queue_pair_can_be_failed) {
  Pair pair;
  ibv_qp* bystander = pair.a.makeRc();
  pair.a.connect(bystander, bystander->qp_num);
  pair.a.receive(pair.aQp, pair.a.range(0, 8));
  BOOST_TEST(nic_model::failQp(nic_model::kAllContexts, pair.aQp->qp_num) == 1);
  BOOST_TEST(pair.a.asyncEvents() == Events{IBV_EVENT_QP_FATAL});
  BOOST_TEST(pair.a.await().status == IBV_WC_WR_FLUSH_ERR);
  BOOST_TEST(nic_model::failQp(pair.a.serial) == 1);
  BOOST_TEST(stateOf(bystander) == IBV_QPS_ERR);
  BOOST_TEST(stateOf(pair.bQp) == IBV_QPS_RTS);
}

BOOST_AUTO_TEST_CASE(a_dead_context_neither_answers_nor_sends) {
  Pair pair;
  pair.b.set("dead", 1);
  BOOST_TEST(pair.run({.opcode = IBV_WR_RDMA_WRITE}) == IBV_WC_RETRY_EXC_ERR);
  Pair other;
  other.a.set("dead", 1);
  other.send();
  BOOST_TEST(other.a.await().status == IBV_WC_RETRY_EXC_ERR);
  BOOST_TEST(other.b.quiet());
  BOOST_TEST(other.a.asyncEvents().empty());
}

BOOST_AUTO_TEST_CASE(a_port_that_comes_back_within_the_retries_loses_nothing) {
  Pair pair({.retries = 7});
  pair.a.set("timeout_us", 300000);
  nic_model::set("port", "down", pair.b.serial);
  ibv_port_attr port{};
  ibv_query_port(pair.b.context, 1, &port);
  BOOST_TEST(port.state == IBV_PORT_DOWN);
  pair.send();
  waitUntil([&] { return counted("timeouts") != 0; });
  BOOST_TEST(pair.b.quiet());
  nic_model::set("port", "up", pair.b.serial);
  BOOST_TEST(pair.a.await().status == IBV_WC_SUCCESS);
  BOOST_TEST(pair.b.await().status == IBV_WC_SUCCESS);
  BOOST_TEST(pair.b.asyncEvents() == (Events{IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE}));
}

BOOST_AUTO_TEST_CASE(a_dc_target_gets_back_the_buffer_of_an_abandoned_message) {
  Host a;
  Host b({.srq = true});
  uint32_t target = b.makeDcTarget()->qp_num;
  ibv_qp* initiator = a.makeDcInitiator();
  a.set("bytes_per_second", 1);
  b.receive(nullptr, b.range(0, 1 << 20), 9);
  postDc(initiator, a, target, {.local = a.range(0, 1 << 20)});
  BOOST_TEST(b.quiet());
  moveTo(initiator, IBV_QPS_RESET);
  ibv_wc aborted = b.await();
  BOOST_TEST(aborted.status == IBV_WC_REM_ABORT_ERR);
  BOOST_TEST(aborted.wr_id == 9U);
}

BOOST_AUTO_TEST_CASE(capabilities_and_resources_can_be_taken_away) {
  Pair pair;
  Host& a = pair.a;
  a.set("dc", 0);
  BOOST_CHECK_THROW(a.makeDcInitiator(), std::system_error);
  a.set("max_qps", 2);
  a.makeRc();
  BOOST_CHECK_THROW(a.makeRc(), std::system_error);
  a.set("pin_limit_bytes", nic_model::counter("pinned_bytes"));
  int error = ibv_reg_mr(a.pd, a.memory.data(), 1, 0) == nullptr ? errno : 0;
  BOOST_TEST(error == ENOMEM);
  a.set("max_message_bytes", 100);
  BOOST_TEST(pair.run({IBV_WR_RDMA_READ, a.range(0, 100), pair.b.range(0, 0)}) == IBV_WC_SUCCESS);
  BOOST_TEST(pair.run({IBV_WR_RDMA_READ, a.range(0, 101), pair.b.range(0, 0)}) == IBV_WC_LOC_LEN_ERR);
  a.set("atomics", 0);
  ibv_device_attr device{};
  ibv_query_device(a.context, &device);
  BOOST_TEST(device.atomic_cap == IBV_ATOMIC_NONE);
}

BOOST_AUTO_TEST_CASE(unknown_names_and_bad_values_are_refused) {
  BOOST_CHECK_THROW(nic_model::set("dealy_us", 1), std::invalid_argument);
  BOOST_CHECK_THROW(nic_model::set("delay_us", "1ms"), std::invalid_argument);
  BOOST_CHECK_THROW(nic_model::set("port", 2), std::invalid_argument);
  BOOST_CHECK_THROW(nic_model::set("dead", 1, nic_model::lastContext() + 1), std::invalid_argument);
  BOOST_CHECK_THROW(nic_model::counter("sheep"), std::invalid_argument);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace rig
