// Mistakes that only a client that writes the rings itself can make.

#include <array>
#include <cstring>

#include "rig.h"

namespace rig {
namespace {

constexpr size_t kBlockBytes = MLX5_SEND_WQE_BB;

// The steps of posting, each of which a test can leave out or spoil. It sends from `a`.
struct Direct : Pair {
  explicit Direct(const HostOptions& hosts = {}) : Pair({.sendDepth = 4}, {}, hosts) {
    mlx5dv_obj objects{};
    objects.qp = {aQp, &qp};
    objects.cq = {a.cq, &cq};
    objects.srq = {b.srq, &srq};
    check(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ | (hosts.srq ? MLX5DV_OBJ_SRQ : 0)) == 0,
          "mlx5dv_init_obj");
    produced = be32toh(qp.dbrec[MLX5_SND_DBR]);
    consumed = be32toh(cq.dbrec[0]);
  }

  /// Prepares a write of 80 inline bytes, which takes two blocks.
  void build(uint8_t flags = MLX5_WQE_CTRL_CQ_UPDATE) {
    wqe.fill(0x0101010101010101 * (++serial % 255 + 1));
    mlx5dv_set_ctrl_seg(control(), produced, MLX5_OPCODE_RDMA_WRITE, 0, aQp->qp_num, flags, 8, 0, 0);
    wqe[2] = htobe64(b.range(0, 0).addr);
    wqe[3] = htobe64(uint64_t{b.mr->rkey} << 32);
    uint32_t count = htobe32(MLX5_INLINE_SEG | 80);
    std::memcpy(&wqe[4], &count, sizeof(count));
  }

  mlx5_wqe_ctrl_seg* control() { return reinterpret_cast<mlx5_wqe_ctrl_seg*>(wqe.data()); }
  uint8_t* block(uint16_t index) const {
    return static_cast<uint8_t*>(qp.sq.buf) + index % qp.sq.wqe_cnt * kBlockBytes;
  }

  void store() {
    for (size_t word : {0, 8}) std::memcpy(block(produced++), &wqe[word], kBlockBytes);
  }

  void record() const { __atomic_store_n(&qp.dbrec[MLX5_SND_DBR], htobe32(produced), __ATOMIC_RELEASE); }

  /// The first word goes last, so that the model never sees only a doorbell where a test means a copy.
  void ring(size_t words = 1) {
    auto* to = static_cast<uint64_t*>(qp.bf.reg) + half / 8;
    while (words-- > 0) __atomic_store_n(&to[words], wqe[words], __ATOMIC_RELEASE);
    half ^= qp.bf.size;
  }

  void submit(size_t words = 1) {
    store();
    record();
    ring(words);
  }

  /// The next CQE, if there is one once the model has settled.
  const mlx5_cqe64* take() {
    nic_model::settle();
    const auto* cqe = static_cast<mlx5_cqe64*>(cq.buf) + consumed % cq.cqe_cnt;
    bool owned = (cqe->op_own & MLX5_CQE_OWNER_MASK) == consumed / cq.cqe_cnt % 2;
    if (cqe->op_own >> 4 == MLX5_CQE_INVALID || !owned) return nullptr;
    cq.dbrec[0] = htobe32(++consumed & 0xffffff);
    return cqe;
  }

  /// 0 for a good CQE, and -1 for none.
  int syndrome() {
    const mlx5_cqe64* cqe = take();
    if (cqe == nullptr) return -1;
    return cqe->op_own >> 4 == MLX5_CQE_REQ ? 0 : reinterpret_cast<const mlx5_err_cqe*>(cqe)->syndrome;
  }

  mlx5dv_qp qp{};
  mlx5dv_cq cq{};
  mlx5dv_srq srq{};
  std::array<uint64_t, 16> wqe{};
  uint16_t produced;
  uint32_t consumed;
  uint32_t half = 0;
  unsigned serial = 0;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(rings, Fixture)

BOOST_AUTO_TEST_CASE(a_wqe_waits_for_its_doorbell_only_when_registers_are_checked) {
  for (bool threadDomain : {false, true}) {
    Direct direct({.threadDomain = threadDomain});
    direct.a.set("grace_ms", 0);
    direct.build();
    direct.store();
    direct.record();
    expectViolation();
    BOOST_TEST(direct.syndrome() == -1);
    direct.ring();
    BOOST_TEST(direct.syndrome() == 0);
  }
  nic_model::set("doorbell", "record");
  Direct trusted;
  trusted.build();
  trusted.store();
  trusted.record();
  BOOST_TEST(trusted.syndrome() == 0);
}

BOOST_AUTO_TEST_CASE(a_blueflame_copy_must_equal_the_ring) {
  Direct direct;
  direct.build();
  direct.submit(16);
  BOOST_TEST(direct.syndrome() == 0);
  BOOST_TEST(counted("blueflame_copies") == 1U);
  direct.build();
  direct.store();
  direct.record();
  direct.wqe[12] ^= 1;
  direct.ring(16);
  expectViolation();
}

BOOST_AUTO_TEST_CASE(a_blueflame_copy_must_be_whole) {
  Direct direct;
  direct.a.set("grace_ms", 0);
  direct.build();
  direct.submit(8);
  expectViolation();
  BOOST_TEST(direct.syndrome() == -1);
}

BOOST_AUTO_TEST_CASE(blueflame_copies_must_alternate_between_the_halves) {
  Direct direct;
  for (int i = 0; i < 2; ++i) {
    direct.build();
    direct.half = 0;
    direct.submit(16);
    direct.take();
  }
  expectViolation();
}

BOOST_AUTO_TEST_CASE(a_register_of_size_zero_takes_only_doorbells) {
  nic_model::set("registers", "none");
  for (bool threadDomain : {false, true}) {
    Direct direct({.threadDomain = threadDomain});
    BOOST_TEST(direct.qp.bf.size == 0U);
    direct.build();
    direct.submit();
    BOOST_TEST(direct.syndrome() == 0);
    direct.build();
    direct.store();
    direct.ring(16);  // Before the record, so that the model sees all of it at once.
    direct.record();
    expectViolation();
  }
}

BOOST_AUTO_TEST_CASE(queue_pairs_share_a_register_when_asked) {
  for (bool shared : {false, true}) {
    nic_model::set("registers", shared ? "shared" : "spread");
    Direct direct;
    mlx5dv_qp second{};
    mlx5dv_obj object{};
    object.qp = {direct.a.makeRc(), &second};
    BOOST_TEST(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP) == 0);
    BOOST_TEST((second.bf.reg == direct.qp.bf.reg) == shared);
    BOOST_TEST(second.bf.size == 256U);
  }
}

BOOST_AUTO_TEST_CASE(arming_needs_the_register_and_the_right_sequence_number) {
  Direct direct;
  auto* armRegister = static_cast<uint64_t*>(direct.cq.cq_uar) + MLX5_CQ_DOORBELL / 8;
  direct.build();
  direct.submit();
  direct.a.set("grace_ms", 0);
  direct.cq.dbrec[1] = 0;
  expectViolation();
  BOOST_TEST(direct.a.cqEvents() == 0);
  *armRegister = htobe64(direct.cq.cqn);
  BOOST_TEST(direct.a.cqEvents() == 1);

  direct.a.set("grace_ms", 2000);
  direct.cq.dbrec[1] = htobe32(3 << 28);
  __atomic_store_n(armRegister, htobe64(uint64_t{3} << 60 | direct.cq.cqn), __ATOMIC_RELEASE);
  expectViolation();
  BOOST_TEST(direct.a.cqEvents() == 0);
}

BOOST_AUTO_TEST_CASE(a_wqe_must_carry_its_own_index_and_queue_pair) {
  for (uint64_t wrongBit : {uint64_t{1} << 40, uint64_t{1} << 8}) {
    Direct direct;
    direct.build();
    direct.wqe[0] ^= htobe64(wrongBit);
    direct.submit();
    expectViolation();
    BOOST_TEST(direct.syndrome() == MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
  }
}

BOOST_AUTO_TEST_CASE(a_malformed_wqe_fails) {
  Direct unknownOpcode;
  unknownOpcode.build();
  unknownOpcode.control()->opmod_idx_opcode = htobe32(0x7f);
  unknownOpcode.submit();
  BOOST_TEST(unknownOpcode.syndrome() == MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);

  Direct longInline;
  longInline.build();
  longInline.wqe[4] = htobe64(uint64_t{MLX5_INLINE_SEG | 93} << 32);
  longInline.submit();
  BOOST_TEST(longInline.syndrome() == MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);

  Direct emptySegment;  // Which means 2 GiB.
  emptySegment.build();
  std::fill(emptySegment.wqe.begin() + 4, emptySegment.wqe.end(), 0);
  emptySegment.submit();
  BOOST_TEST(emptySegment.syndrome() == MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
}

BOOST_AUTO_TEST_CASE(blocks_are_not_free_until_a_cqe_says_so) {
  Direct direct;
  for (uint32_t blocks = 0; blocks < direct.qp.sq.wqe_cnt; blocks += 2) {
    direct.build(0);
    direct.submit();
  }
  BOOST_TEST(direct.syndrome() == -1);
  BOOST_TEST(counted("violations") == 0U);
  direct.build();
  direct.submit();
  expectViolation();
}

BOOST_AUTO_TEST_CASE(a_wqe_must_stay_as_it_is_until_it_completes) {
  Direct direct;
  direct.a.set("hold", 1);
  direct.build();
  direct.submit();
  nic_model::settle();
  ++direct.block(1)[0];
  direct.a.set("hold", 0);
  expectViolation();
}

BOOST_AUTO_TEST_CASE(the_record_must_end_with_a_wqe_and_be_zero_after_a_reset) {
  Direct direct;
  direct.build();
  direct.store();
  --direct.produced;
  direct.record();
  direct.ring();
  expectViolation();

  moveTo(direct.aQp, IBV_QPS_RESET);
  direct.record();
  direct.a.connect(direct.aQp, direct.bQp->qp_num);
  expectViolation();
}

BOOST_AUTO_TEST_CASE(the_list_of_a_shared_receive_queue_must_be_sound) {
  for (uint16_t link : {0, 5000}) {
    Direct direct({.srq = true});
    direct.b.set("srq_reorder", 2);
    for (int i = 0; i < 2; ++i) direct.b.receive(nullptr, direct.b.range(0, 8));
    static_cast<mlx5_wqe_srq_next_seg*>(direct.srq.buf)->next_wqe_index = htobe16(link);
    post(direct.aQp, {});
    expectViolation();
  }
  Direct direct({.srq = true});
  *direct.srq.dbrec = htobe32(5000);
  post(direct.aQp, {});
  expectViolation();
}

BOOST_AUTO_TEST_CASE(counter_start_brings_the_wrap_near) {
  nic_model::set("counter_start", 0xfffffb);
  Direct direct({.srq = true});
  BOOST_TEST(be32toh(*direct.srq.dbrec) == 0xfffbU);
  for (uint16_t index = 0xfffb; index != 15; index += 2) {
    direct.build();
    direct.submit(16);
    const mlx5_cqe64* cqe = direct.take();
    BOOST_REQUIRE(cqe != nullptr);
    BOOST_TEST(cqe->op_own >> 4 == MLX5_CQE_REQ);
    BOOST_TEST(be16toh(cqe->wqe_counter) == index);
    BOOST_TEST(direct.b.memory[79] == direct.serial + 1);
  }
  BOOST_TEST(be32toh(direct.cq.dbrec[0]) == 5U);
  BOOST_TEST(direct.a.asyncEvents().empty());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace rig
