// What a correct client gets.

#include <atomic>
#include <thread>

#include "rig.h"

namespace rig {

BOOST_FIXTURE_TEST_SUITE(traffic, Fixture)

BOOST_AUTO_TEST_CASE(sends_arrive_whole_and_only_short_ones_in_the_cqe) {
  for (uint16_t cqeBytes : {64, 128}) {
    for (uint32_t length : {0, 1, 32, 33, 64, 65, 65536, 65537, 700000}) {
      Pair pair({}, {}, {.cqeBytes = cqeBytes});
      uint64_t before32 = counted("scattered_32");
      uint64_t before64 = counted("scattered_64");
      std::vector<uint8_t> untouched = pair.b.bytes(0, length + 1);
      pair.b.receive(pair.bQp, pair.b.range(0, 1 << 20), 7);
      BOOST_TEST(
          pair.run({.opcode = IBV_WR_SEND_WITH_IMM, .local = pair.a.range(0, length), .operand = 42}) ==
          IBV_WC_SUCCESS);
      bool inCqe = length <= cqeBytes / 2U;
      BOOST_TEST((pair.b.bytes(0, length + 1) == untouched) == inCqe);  // Polling is what copies it out.
      ibv_wc received = pair.b.await();
      BOOST_TEST(received.wr_id == 7U);
      BOOST_TEST(received.byte_len == length);
      BOOST_TEST(received.imm_data == 42U);
      BOOST_CHECK(pair.b.bytes(0, length) == pair.a.bytes(0, length));
      BOOST_TEST(pair.b.memory[length] == untouched[length]);
      BOOST_TEST(counted("scattered_32") - before32 == (length > 0 && length <= 32 ? 1U : 0U));
      BOOST_TEST(counted("scattered_64") - before64 == (inCqe && length > 32 ? 1U : 0U));
    }
  }
}

BOOST_AUTO_TEST_CASE(writes_reads_and_atomics_act_on_the_peers_memory) {
  Pair pair;
  auto& [a, b, aQp, bQp] = pair;
  b.receive(bQp, b.range(0, 1));
  BOOST_TEST(pair.run({IBV_WR_RDMA_WRITE_WITH_IMM, a.range(3, 200000), b.range(100, 0)}) == IBV_WC_SUCCESS);
  BOOST_TEST(b.await().opcode == IBV_WC_RECV_RDMA_WITH_IMM);
  BOOST_CHECK(b.bytes(100, 200000) == a.bytes(3, 200000));
  BOOST_TEST(pair.run({IBV_WR_RDMA_READ, a.range(0, 300000), b.range(500000, 0)}) == IBV_WC_SUCCESS);
  BOOST_CHECK(a.bytes(0, 300000) == b.bytes(500000, 300000));

  auto* target = reinterpret_cast<uint64_t*>(b.memory.data());
  auto* old = reinterpret_cast<uint64_t*>(a.memory.data());
  *target = 5;
  pair.run(
      {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .local = a.range(0, 8), .remote = b.range(0, 8), .operand = 2});
  BOOST_CHECK(*old == 5 && *target == 7);
  Work swap{IBV_WR_ATOMIC_CMP_AND_SWP, a.range(0, 8), b.range(0, 8), IBV_SEND_SIGNALED, 0, 6, 9};
  pair.run(swap);
  BOOST_CHECK(*old == 7 && *target == 7);
  swap.operand = 7;
  pair.run(swap);
  BOOST_CHECK(*old == 7 && *target == 9);
  BOOST_CHECK(counted("writes") == 1 && counted("read_bytes") == 300000 && counted("atomics") == 3);
}

BOOST_AUTO_TEST_CASE(short_replies_go_in_the_cqe_when_everything_is_signalled) {
  for (bool signalAll : {false, true}) {
    Pair pair({.signalAll = signalAll});
    BOOST_TEST(pair.run({IBV_WR_RDMA_READ, pair.a.range(0, 32), pair.b.range(0, 0)}) == IBV_WC_SUCCESS);
    BOOST_CHECK(pair.a.bytes(0, 32) == pair.b.bytes(0, 32));
    BOOST_TEST(counted("scattered_32") == (signalAll ? 1U : 0U));
  }
}

BOOST_AUTO_TEST_CASE(only_a_fenced_write_waits_for_the_read_before_it) {
  for (unsigned fence : {0U, unsigned{IBV_SEND_FENCE}}) {
    Pair pair;
    auto& [a, b, aQp, bQp] = pair;
    a.set("hold", 1);
    post(aQp, {IBV_WR_RDMA_READ, a.range(0, 100), b.range(0, 0), 0});
    post(aQp, {IBV_WR_RDMA_WRITE, a.range(0, 100), b.range(1000, 0), IBV_SEND_SIGNALED | fence});
    a.set("hold", 0);
    BOOST_TEST(a.await().opcode == IBV_WC_RDMA_WRITE);
    BOOST_TEST((b.bytes(1000, 100) == b.bytes(0, 100)) == (fence != 0));
  }
}

BOOST_AUTO_TEST_CASE(an_armed_cq_raises_one_event) {
  Pair pair;
  pair.send();
  BOOST_TEST(pair.b.cqEvents() == 0);
  ibv_req_notify_cq(pair.b.cq, 0);
  BOOST_TEST(pair.b.cqEvents() == 1);  // For the entry that was not polled.
  pair.b.await();
  for (int round = 0; round < 6; ++round) {
    ibv_req_notify_cq(pair.b.cq, 0);
    BOOST_TEST(pair.b.cqEvents() == 0);
    pair.send();
    pair.send();
    BOOST_TEST(pair.b.cqEvents() == 1);
    pair.b.await();
    pair.b.await();
  }
}

BOOST_AUTO_TEST_CASE(solicited_only_arming_ignores_other_messages_but_not_errors) {
  Pair pair;
  ibv_req_notify_cq(pair.b.cq, 1);
  pair.send();
  BOOST_TEST(pair.b.cqEvents() == 0);
  pair.send(8, IBV_SEND_SOLICITED);
  BOOST_TEST(pair.b.cqEvents() == 1);
  pair.b.await();
  pair.b.await();
  ibv_req_notify_cq(pair.b.cq, 1);
  pair.send();
  BOOST_TEST(pair.b.cqEvents() == 0);
  pair.send(5000);
  BOOST_TEST(pair.b.cqEvents() == 1);
}

BOOST_AUTO_TEST_CASE(async_events_mark_the_first_packet_the_srq_limit_and_the_last_wqe) {
  Host a;
  Host b({.srq = true});
  ibv_qp* aQp = a.makeRc();
  ibv_qp* bQp = b.makeRc();
  a.connect(aQp, bQp->qp_num);
  b.connect(bQp, aQp->qp_num, {}, IBV_QPS_RTR);
  for (int i = 0; i < 3; ++i) b.receive(bQp, b.range(0, 8));
  ibv_srq_attr limit{0, 0, 2};
  BOOST_TEST(ibv_modify_srq(b.srq, &limit, IBV_SRQ_LIMIT) == 0);
  for (const Events& expected : {Events{IBV_EVENT_COMM_EST}, Events{IBV_EVENT_SRQ_LIMIT_REACHED}, Events{}}) {
    post(aQp, {});
    BOOST_TEST(b.asyncEvents() == expected);
  }
  moveTo(bQp, IBV_QPS_ERR);
  BOOST_TEST(b.asyncEvents() == Events{IBV_EVENT_QP_LAST_WQE_REACHED});
}

BOOST_AUTO_TEST_CASE(unread_events_go_with_their_object) {
  Pair pair({}, {}, {.srq = true});
  moveTo(pair.aQp, IBV_QPS_ERR);
  pair.a.destroy(pair.aQp);
  BOOST_TEST(pair.a.asyncEvents().empty());
}

BOOST_AUTO_TEST_CASE(one_dc_initiator_serves_many_targets) {
  Host a;
  Host targets[] = {Host({.srq = true}), Host({.cqeBytes = 128, .srq = true})};
  uint32_t numbers[] = {targets[0].makeDcTarget()->qp_num, targets[1].makeDcTarget()->qp_num};
  ibv_qp* initiator = a.makeDcInitiator();
  for (uint32_t i = 0; i < 20; ++i) {
    targets[i % 2].receive(nullptr, targets[i % 2].range(i * 100, 100));
    postDc(initiator, a, numbers[i % 2], {.local = a.range(i, 40), .id = i});
  }
  for (uint32_t i = 0; i < 20; ++i) {
    BOOST_TEST(a.await().wr_id == i);
    BOOST_TEST(targets[i % 2].await().byte_len == 40U);
    BOOST_CHECK(targets[i % 2].bytes(i * 100, 40) == a.bytes(i, 40));
  }
  BOOST_TEST(counted("scattered_64") == 10U);
  postDc(initiator, a, numbers[0], {IBV_WR_RDMA_READ, a.range(0, 400000), targets[0].range(9, 0)});
  BOOST_TEST(a.await().status == IBV_WC_SUCCESS);
  BOOST_CHECK(a.bytes(0, 400000) == targets[0].bytes(9, 400000));
}

BOOST_AUTO_TEST_CASE(counters_wrap_under_a_long_stream_in_every_register_layout) {
  const char* modes[][2] = {{"record", "spread"}, {"register", "shared"}, {"register", "none"}};
  for (auto [doorbell, registers] : modes) {
    nic_model::set("doorbell", doorbell);
    nic_model::set("registers", registers);
    Pair pair({}, {}, {.srq = true});
    auto& [a, b, aQp, bQp] = pair;
    ibv_qp* other = a.makeRc();
    a.connect(other, other->qp_num);
    uint32_t good = 0;
    constexpr uint32_t kBatch = 50;
    constexpr uint32_t kTotal = 66000;
    for (uint32_t sent = 0; sent < kTotal; sent += kBatch) {
      for (uint32_t i = 0; i < kBatch; ++i) {
        pair.send(1 + (sent + i) % 128, IBV_SEND_INLINE | (i == kBatch - 1 ? IBV_SEND_SIGNALED : 0));
        if (i == 20) post(other, {IBV_WR_RDMA_WRITE, a.range(0, 8), a.range(5000, 0)});
      }
      for (uint32_t i = 0; i < kBatch; ++i) good += b.await().byte_len == 1 + (sent + i) % 128 ? 1 : 0;
      a.await();
      a.await();
    }
    BOOST_TEST(good == kTotal);
  }
}

BOOST_AUTO_TEST_CASE(threads_that_share_a_register_are_not_taken_for_offenders) {
  for (const char* registers : {"shared", "none"}) {
    nic_model::set("registers", registers);
    Host host;
    constexpr int kEach = 5000;
    std::atomic<int> completed[3] = {};
    std::vector<std::jthread> threads;
    for (uint64_t id = 0; id < std::size(completed); ++id) {
      ibv_qp* qp = host.makeRc();
      host.connect(qp, qp->qp_num);
      threads.emplace_back([&, id, qp] {
        for (int sent = 0; completed[id] < kEach;) {
          if (sent < kEach && sent - completed[id] < 32) {
            ++sent;
            post(qp, {IBV_WR_RDMA_WRITE, host.range(sent, sent % 128), host.range(100000, 0),
                      IBV_SEND_SIGNALED | IBV_SEND_INLINE, id});
          } else if (std::optional<ibv_wc> completion = host.poll()) {
            ++completed[completion->wr_id];
          } else {
            std::this_thread::yield();
          }
        }
      });
    }
  }
  BOOST_TEST(counted("writes") == 30000U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace rig
