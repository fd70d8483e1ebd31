// Mistakes that the kernel or the hardware reports, and the model with them.

#include <sys/mman.h>

#include "rig.h"

namespace rig {

BOOST_FIXTURE_TEST_SUITE(strictness, Fixture)

BOOST_AUTO_TEST_CASE(a_local_key_must_be_live_in_the_domain_and_cover_the_range) {
  for (int mistake = 0; mistake < 5; ++mistake) {
    Pair pair;
    Host& a = pair.a;
    ibv_pd* otherDomain = ibv_alloc_pd(a.context);
    ibv_mr* foreign = ibv_reg_mr(otherDomain, a.memory.data(), 100, kAllRights);
    ibv_mr* readOnly = ibv_reg_mr(a.pd, a.memory.data(), 100, 0);
    Work work{IBV_WR_RDMA_WRITE, a.range(0, 100), pair.b.range(0, 0)};
    work.local.lkey = readOnly->lkey;
    BOOST_TEST(pair.run(work) == IBV_WC_SUCCESS);
    if (mistake == 0) work.local.lkey ^= 1;
    if (mistake == 1) work.local.lkey = foreign->lkey;
    if (mistake == 2) ++work.local.length;
    if (mistake == 3) --work.local.addr;
    if (mistake == 4) work.opcode = IBV_WR_RDMA_READ;
    BOOST_TEST(pair.run(work) == IBV_WC_LOC_PROT_ERR, "mistake " << mistake);
    BOOST_TEST(stateOf(pair.aQp) == IBV_QPS_ERR);
    ibv_dereg_mr(readOnly);
    ibv_dereg_mr(foreign);
    ibv_dealloc_pd(otherDomain);
  }
}

BOOST_AUTO_TEST_CASE(a_remote_key_must_be_live_cover_the_range_and_grant_the_right) {
  for (int mistake = 0; mistake < 5; ++mistake) {
    Pair pair;
    auto& [a, b, aQp, bQp] = pair;
    ibv_mr* offer = ibv_reg_mr(b.pd, &b.memory[64], 100, IBV_ACCESS_REMOTE_READ);
    Work work{IBV_WR_RDMA_READ, a.range(0, 100), b.range(64, 0)};
    work.remote.lkey = offer->rkey;
    BOOST_TEST(pair.run(work) == IBV_WC_SUCCESS);
    std::vector<uint8_t> before = b.memory;
    if (mistake == 0) ibv_dereg_mr(std::exchange(offer, nullptr));
    if (mistake == 1) ++work.remote.addr;
    if (mistake == 2) --work.remote.addr;
    if (mistake == 3) work = {IBV_WR_RDMA_WRITE, a.range(7, 8), work.remote};
    if (mistake == 4)
      work = {IBV_WR_ATOMIC_FETCH_AND_ADD, a.range(0, 8), work.remote, IBV_SEND_SIGNALED, 0, 1};
    BOOST_TEST(pair.run(work) == IBV_WC_REM_ACCESS_ERR, "mistake " << mistake);
    BOOST_TEST(b.asyncEvents() == Events{IBV_EVENT_QP_ACCESS_ERR});
    BOOST_TEST(stateOf(bQp) == IBV_QPS_ERR);
    BOOST_CHECK(b.memory == before);
    if (offer != nullptr) ibv_dereg_mr(offer);
  }
}

BOOST_AUTO_TEST_CASE(requests_that_the_responder_is_not_set_up_for_are_invalid) {
  for (const QpOptions& responder : {QpOptions{.access = IBV_ACCESS_REMOTE_WRITE},
                                     QpOptions{.mtu = IBV_MTU_512}, QpOptions{.responderDepth = 0}}) {
    Pair pair({}, responder);
    BOOST_TEST(pair.run({IBV_WR_RDMA_READ, pair.a.range(0, 513), pair.b.range(0, 0)}) ==
               IBV_WC_REM_INV_REQ_ERR);
    BOOST_TEST(pair.b.asyncEvents() == Events{IBV_EVENT_QP_REQ_ERR});
  }
  Pair pair;
  BOOST_TEST(pair.run({IBV_WR_ATOMIC_FETCH_AND_ADD, pair.a.range(0, 8), pair.b.range(4, 0)}) ==
             IBV_WC_REM_INV_REQ_ERR);
}

BOOST_AUTO_TEST_CASE(reads_in_flight_must_fit_the_responders_depth) {
  for (uint8_t readDepth : {1, 2}) {
    Pair pair({.readDepth = readDepth}, {.responderDepth = 1});
    pair.a.set("hold", 1);
    for (int i = 0; i < 2; ++i) post(pair.aQp, {IBV_WR_RDMA_READ, pair.a.range(0, 8), pair.b.range(0, 0)});
    pair.a.set("hold", 0);
    BOOST_TEST(pair.a.await().status == IBV_WC_SUCCESS);
    BOOST_TEST(pair.a.await().status == (readDepth == 1 ? IBV_WC_SUCCESS : IBV_WC_REM_INV_REQ_ERR));
  }
}

BOOST_AUTO_TEST_CASE(a_bad_receive_buffer_fails_both_sides) {
  Pair tooSmall;
  tooSmall.send(4097);
  BOOST_TEST(tooSmall.b.await().status == IBV_WC_LOC_LEN_ERR);
  BOOST_TEST(tooSmall.a.await().status == IBV_WC_REM_INV_REQ_ERR);

  Pair badKey;
  badKey.b.receive(badKey.bQp, badKey.a.range(0, 100));
  BOOST_TEST(badKey.run({.local = badKey.a.range(0, 8)}) == IBV_WC_REM_OP_ERR);
  BOOST_TEST(badKey.b.await().status == IBV_WC_LOC_PROT_ERR);
}

BOOST_AUTO_TEST_CASE(registration_checks_flags_and_the_mapping) {
  Host host;
  auto refusal = [&](void* start, size_t length, int access) {
    return ibv_reg_mr_iova2(host.pd, start, length, reinterpret_cast<uintptr_t>(start), access) ? 0 : errno;
  };
  BOOST_TEST(refusal(host.memory.data(), 8, IBV_ACCESS_REMOTE_WRITE) == EINVAL);
  BOOST_TEST(refusal(host.memory.data(), 0, 0) == EINVAL);
  void* page = mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  BOOST_TEST(refusal(page, 8, IBV_ACCESS_LOCAL_WRITE) == EFAULT);
  munmap(page, 4096);
  BOOST_TEST(refusal(page, 8, 0) == EFAULT);
}

BOOST_AUTO_TEST_CASE(objects_in_use_cannot_be_destroyed) {
  Host host({.srq = true});
  host.makeRc();
  BOOST_TEST(ibv_destroy_cq(host.cq) == EBUSY);
  BOOST_TEST(ibv_destroy_srq(host.srq) == EBUSY);
  BOOST_TEST(ibv_dealloc_pd(host.pd) == EBUSY);
}

BOOST_AUTO_TEST_CASE(each_state_change_takes_exactly_its_attributes) {
  Host host({.srq = true});
  ibv_qp* initiator = host.makeDcInitiator();
  moveTo(initiator, IBV_QPS_RESET);
  const std::pair<ibv_qp*, std::vector<int>> ladders[] = {
      {host.makeRc(), {kInitMask, kRtrMask, kRtsMask}},
      {initiator, {kInitMask & ~IBV_QP_ACCESS_FLAGS, IBV_QP_STATE | IBV_QP_PATH_MTU, kRtsMask}},
      {host.makeDcTarget(false),
       {kInitMask, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU}}};
  for (const auto& [qp, masks] : ladders) {
    BOOST_TEST(moveTo(qp, IBV_QPS_ERR) == EINVAL);
    for (size_t step = 0; step < masks.size(); ++step) {
      int mask = masks[step];
      ibv_qp_attr attributes = host.attributes(static_cast<ibv_qp_state>(IBV_QPS_INIT + step), 1);
      for (int bit = IBV_QP_STATE << 1; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
        if ((mask & bit) != 0) BOOST_TEST(ibv_modify_qp(qp, &attributes, mask & ~bit) == EINVAL);
      }
      BOOST_TEST(ibv_modify_qp(qp, &attributes, mask | IBV_QP_QKEY) == EINVAL);
      if (step < 2) {
        ibv_qp_attr skipping = host.attributes(IBV_QPS_RTS, 1);
        BOOST_TEST(ibv_modify_qp(qp, &skipping, kRtsMask) == EINVAL);
      }
      BOOST_TEST(ibv_modify_qp(qp, &attributes, mask) == 0);
    }
  }
  BOOST_TEST(moveTo(ladders[2].first, IBV_QPS_ERR) == EINVAL);
  moveTo(initiator, IBV_QPS_RESET);
  ibv_qp_attr attributes = host.attributes(IBV_QPS_INIT, 0);
  BOOST_TEST(ibv_modify_qp(initiator, &attributes, kInitMask) == EINVAL);
}

BOOST_AUTO_TEST_CASE(attribute_values_and_addresses_are_checked) {
  Host host;
  ibv_qp* qp = host.makeRc();
  host.connect(qp, 1, {}, IBV_QPS_INIT);
  auto tryWith = [&](void (*spoil)(ibv_qp_attr&)) {
    ibv_qp_attr attributes = host.attributes(IBV_QPS_RTR, qp->qp_num);
    spoil(attributes);
    return ibv_modify_qp(qp, &attributes, kRtrMask);
  };
  BOOST_TEST(tryWith([](ibv_qp_attr& a) { a.max_dest_rd_atomic = 17; }) == EINVAL);
  BOOST_TEST(tryWith([](ibv_qp_attr& a) { a.path_mtu = {}; }) == EINVAL);
  BOOST_TEST(tryWith([](ibv_qp_attr& a) { a.ah_attr.port_num = 2; }) == EINVAL);
  BOOST_TEST(tryWith([](ibv_qp_attr& a) { a.ah_attr.is_global = 1, a.ah_attr.grh.sgid_index = 7; }) ==
             EINVAL);
  if (host.roce) {
    BOOST_TEST(tryWith([](ibv_qp_attr& a) { a.ah_attr.is_global = 0; }) == EINVAL);
    BOOST_TEST(tryWith([](ibv_qp_attr& a) { a.ah_attr.grh.sgid_index = 1; }) == EINVAL);
    BOOST_TEST(tryWith([](ibv_qp_attr& a) { a.ah_attr.grh.dgid.raw[15] = 9; }) == ETIMEDOUT);
  } else {
    BOOST_TEST(tryWith([](ibv_qp_attr& a) { a.ah_attr.dlid = 2; }) == 0);
    ibv_qp_attr attributes = host.attributes(IBV_QPS_RTS, 0);
    BOOST_TEST(ibv_modify_qp(qp, &attributes, kRtsMask) == 0);
    post(qp, {.opcode = IBV_WR_RDMA_WRITE});
    BOOST_TEST(host.await().status == IBV_WC_RETRY_EXC_ERR);
  }
}

BOOST_AUTO_TEST_CASE(a_responder_that_is_unready_or_expects_something_else_never_answers) {
  for (int mistake = 0; mistake < 3; ++mistake) {
    Host host;
    ibv_qp* from = host.makeRc();
    ibv_qp* to = host.makeRc();
    host.connect(from, to->qp_num, mistake == 0 ? QpOptions{.sendPsn = 5} : QpOptions{});
    host.connect(to, from->qp_num + (mistake == 1 ? 9 : 0), {}, mistake == 2 ? IBV_QPS_INIT : IBV_QPS_RTS);
    post(from, {.opcode = IBV_WR_RDMA_WRITE});
    BOOST_TEST(host.await().status == IBV_WC_RETRY_EXC_ERR, "mistake " << mistake);
  }
  BOOST_TEST(counted("timeouts") == 3U * (1 + QpOptions().retries));
}

BOOST_AUTO_TEST_CASE(the_error_state_flushes_everything_and_a_reset_starts_afresh) {
  Pair pair;
  auto& [a, b, aQp, bQp] = pair;
  a.receive(aQp, a.range(0, 8));
  post(aQp, {.flags = 0});  // Waits for a buffer.
  BOOST_TEST(a.quiet());
  moveTo(aQp, IBV_QPS_ERR);
  post(aQp, {.flags = 0});
  a.receive(aQp, a.range(0, 8));
  for (int i = 0; i < 4; ++i) BOOST_TEST(a.await().status == IBV_WC_WR_FLUSH_ERR);
  BOOST_TEST(a.quiet());

  moveTo(aQp, IBV_QPS_RESET);
  a.connect(aQp, bQp->qp_num);
  pair.send();
  BOOST_TEST(a.await().status == IBV_WC_SUCCESS);
}

BOOST_AUTO_TEST_CASE(a_missing_buffer_is_retried_as_often_as_asked) {
  Pair finite({.rnrRetries = 3});
  BOOST_TEST(finite.run({}) == IBV_WC_RNR_RETRY_EXC_ERR);
  BOOST_TEST(counted("rnr_naks") == 4U);
  BOOST_TEST(stateOf(finite.bQp) == IBV_QPS_RTS);

  Pair endless;
  for (uint32_t length : {300000, 1}) post(endless.aQp, {.local = endless.a.range(0, length)});
  waitUntil([&] { return counted("rnr_naks") > 20; });
  for (uint32_t length : {300000, 1}) {
    endless.b.receive(endless.bQp, endless.b.range(0, 300000));
    BOOST_TEST(endless.b.await().byte_len == length);
    BOOST_TEST(endless.a.await().status == IBV_WC_SUCCESS);
  }
  BOOST_CHECK(endless.b.bytes(0, 300000) == endless.a.bytes(0, 300000));
}

BOOST_AUTO_TEST_CASE(a_cq_overflows_one_entry_past_its_size) {
  Pair pair({}, {}, {.cqEntries = 3});
  for (int i = 0; i < 4; ++i) post(pair.aQp, {.opcode = IBV_WR_RDMA_WRITE});
  BOOST_TEST(pair.a.asyncEvents().empty());
  post(pair.aQp, {.opcode = IBV_WR_RDMA_WRITE});
  BOOST_TEST(pair.a.asyncEvents() == (Events{IBV_EVENT_CQ_ERR, IBV_EVENT_QP_FATAL}));
  BOOST_TEST(stateOf(pair.aQp) == IBV_QPS_ERR);
}

BOOST_AUTO_TEST_CASE(a_wrong_dc_key_fails_the_initiator_and_spares_the_target) {
  Host host({.srq = true});
  uint32_t target = host.makeDcTarget()->qp_num;
  ibv_qp* initiator = host.makeDcInitiator();
  Work read{IBV_WR_RDMA_READ, host.range(0, 8), host.range(8, 0)};
  postDc(initiator, host, target, read, kDcKey + 1);
  postDc(initiator, host, target, read);
  BOOST_TEST(host.await().status == IBV_WC_REM_ACCESS_ERR);
  BOOST_TEST(host.await().status == IBV_WC_WR_FLUSH_ERR);
  moveTo(initiator, IBV_QPS_RESET);
  host.startDcInitiator(initiator);
  postDc(initiator, host, target, read);
  BOOST_TEST(host.await().status == IBV_WC_SUCCESS);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace rig
