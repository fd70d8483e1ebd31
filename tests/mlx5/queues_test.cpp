// The queues on their own, beside libmlx5 and below the links.
#include <errand/transport/environment.h>
#include <errand/transport/mlx5/dc_sender.h>
#include <errand/transport/mlx5/mlx5_paths.h>
#include <nic/control.h>

#include <conformance/rig.h>

#include "bare_device.h"

namespace errand::test {
namespace {

using namespace detail;
using namespace detail::mlx5;
using enum Work::Kind;

constexpr uint32_t kTarget = 0x123456;
constexpr uint64_t kDcKey = 0x1122334455667788;

ibv_sge entryOf(const Segment& segment) {
  return {reinterpret_cast<uintptr_t>(segment.data), segment.sizeBytes, segment.localKey};
}

/// Two queue pairs in the error state, which flush whatever they get: one for libmlx5 to write, one for us.
struct Twins : BareDevice {
  void open(bool dc) {
    ourCompletions.open(context, nullptr, 64, 64).value();
    ibv_qp_init_attr_ex wanted{};
    wanted.send_cq = wanted.recv_cq = theirCompletions.get();
    wanted.cap = {8, 0, 2, 0, 216};
    wanted.qp_type = dc ? IBV_QPT_DRIVER : IBV_QPT_RC;
    wanted.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    wanted.pd = domain.get();
    wanted.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
                            IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    mlx5dv_qp_init_attr direct{};
    direct.comp_mask = dc ? MLX5DV_QP_INIT_ATTR_MASK_DC : 0;
    direct.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI;
    theirPair.reset(created(mlx5dv_create_qp(context, &wanted, &direct), "mlx5dv_create_qp"));
    wanted.send_cq = wanted.recv_cq = ourCompletions.get();
    wanted.cap = {4, 0, 2, 0, 216};
    ourPair.reset(created(mlx5dv_create_qp(context, &wanted, &direct), "mlx5dv_create_qp"));
    for (ibv_qp* pair : {theirPair.get(), ourPair.get()}) {
      // libmlx5 posts only to one that has been ready to send.
      connectToItself(pair);
      ibv_qp_attr failed{};
      failed.qp_state = IBV_QPS_ERR;
      require(ibv_modify_qp(pair, &failed, IBV_QP_STATE), "ibv_modify_qp");
    }
    theirs.open(layoutOf(theirPair.get()).value(), 16, doorbells);
    ours.open(layoutOf(ourPair.get()).value(), 16, doorbells);
    if (!dc) return;
    ibv_ah_attr path = route.pathTo(route.address, options).value();
    path.is_global = 1;  // libmlx5 writes only the long form.
    handle.reset(created(ibv_create_ah(domain.get(), &path), "ibv_create_ah"));
    vector = addressVectorFor(domain.get(), path, kTarget, kDcKey).value();
    address = bytesOf(vector);
  }

  void postThroughLibmlx5(const Work& work, bool solicited, Bytes head) const {
    ibv_qp_ex* pair = ibv_qp_to_qp_ex(theirPair.get());
    ibv_wr_start(pair);
    pair->wr_flags = (work.signalled ? IBV_SEND_SIGNALED : 0) | (work.fenced ? IBV_SEND_FENCE : 0) |
                     (solicited ? IBV_SEND_SOLICITED : 0);
    const AtomicUpdate& update = work.update;
    if (work.kind == Send) {
      ibv_wr_send(pair);
    } else if (work.kind != Atomic) {
      (work.kind == Read ? ibv_wr_rdma_read : ibv_wr_rdma_write)(pair, work.remoteKey, work.remoteAddress);
    } else if (update.operation == AtomicUpdate::Operation::Add) {
      ibv_wr_atomic_fetch_add(pair, work.remoteKey, work.remoteAddress, update.operand);
    } else {
      ibv_wr_atomic_cmp_swp(pair, work.remoteKey, work.remoteAddress, update.expected, update.operand);
    }
    if (handle) mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(pair), handle.get(), kTarget, kDcKey);
    const ibv_sge entries[] = {entryOf(work.first), entryOf(work.second)};
    const ibv_data_buf pieces[] = {{const_cast<std::byte*>(head.data()), head.size()},
                                   {const_cast<std::byte*>(work.first.data), work.first.sizeBytes}};
    if (work.inlined) {
      ibv_wr_set_inline_data_list(pair, head.empty() ? 1 : 2, head.empty() ? &pieces[1] : pieces);
    } else {
      ibv_wr_set_sge_list(pair, 2, entries);
    }
    BOOST_REQUIRE(ibv_wr_complete(pair) == 0);
  }

  /// Without what is not the same by design, or is left as it was: the queue pair, and unused fields.
  ByteVector meaningOf(WqeCopy wqe, const Work& work, size_t headBytes) const {
    std::fill_n(wqe.bytes + 4, 3, std::byte{});
    std::fill_n(wqe.bytes + offsetof(mlx5_wqe_ctrl_seg, imm), 4, std::byte{});
    const size_t dataOffset = kUnitBytes + address.size() + (work.kind == Send ? 0 : kUnitBytes);
    if (work.kind == Atomic && work.update.operation == AtomicUpdate::Operation::Add) {
      std::fill_n(wqe.bytes + dataOffset + 8, 8, std::byte{});
    }
    const size_t size =
        work.inlined ? dataOffset + 4 + headBytes + work.first.sizeBytes : unitsOf(wqe.bytes) * kUnitBytes;
    return {wqe.bytes, wqe.bytes + size};
  }

  void compare(Work work) {
    ++count;
    work.signalled = count % 2 == 0;
    work.fenced = count % 3 == 0;
    work.remoteAddress = 0x0102030405060708 + count;
    work.remoteKey = 0x0a0b0c0d + count;
    const bool solicited = count % 5 == 0;
    // libmlx5 cannot put a head before a pointer.
    const Bytes head = handle && work.inlined && work.kind == Send ? bytesOf(count) : Bytes();
    const uint16_t index = ours.next();
    postThroughLibmlx5(work, solicited, head);
    nic_model::settle();
    ours.add(work, count, solicited, {address, head});
    ours.ring(1);
    BOOST_TEST((meaningOf(ours.copyAt(index), work, head.size()) ==
                meaningOf(theirs.copyAt(index), work, head.size())),
               "WQE " << count << " differs");
    wrapped += ours.slotOf(ours.next() - 1) < ours.slotOf(index) ? 1 : 0;
    nic_model::settle();
    ibv_wc completion{};
    BOOST_REQUIRE(ibv_poll_cq(theirCompletions.get(), 1, &completion) == 1);
    BOOST_REQUIRE(
        ourCompletions.poll(1, [&](Cqe cqe) { BOOST_TEST(ours.retireThrough(cqe.wqeIndex()) == count); }));
  }

  void compareAll() {
    using enum AtomicUpdate::Operation;
    const std::vector<std::byte> data = pattern(256, 1);
    const Segment word{data.data(), 8, 0x01020304};
    const Segment large{data.data() + 8, 0x12345, 0x05060708};
    const uint32_t most = maxInlineBytesWith(address.size());
    for (uint32_t size = 1; size <= most; size = size == most ? most + 1 : std::min(size + 13, most)) {
      compare({.kind = Send, .inlined = true, .first = {data.data(), size}});
      compare({.kind = Write, .inlined = true, .first = {data.data(), size}});
      for (const Work::Kind kind : {Send, Read, Write}) compare({.kind = kind, .first = large});
      compare({.kind = Send, .first = word, .second = large});
      compare({.kind = Write});
      compare({.kind = Atomic, .first = word, .update = {Add, 8, 0x1112131415161718}});
      compare({.kind = Atomic,
               .first = word,
               .update = {CompareSwap, 8, 0x2122232425262728, 0x3132333435363738}});
    }
    BOOST_TEST(wrapped > 0U);
  }

  Owned<ibv_cq> theirCompletions{created(ibv_create_cq(context, 64, nullptr, nullptr, 0), "ibv_create_cq")};
  CompletionQueue ourCompletions;
  Owned<ibv_qp> theirPair;
  Owned<ibv_qp> ourPair;
  WqeRing theirs;  // Only read.
  WqeRing ours;
  std::unique_ptr<ibv_ah, decltype(&ibv_destroy_ah)> handle{nullptr, ibv_destroy_ah};
  mlx5_wqe_av vector{};
  Bytes address;
  uint64_t count = 0;
  size_t wrapped = 0;
};

/// Recycles 200 buffers through a receive queue whose first entry stays in use, and says how many it posted.
uint32_t postedBehindAStall(BareDevice& device, Mlx5ReceiveQueue shape, bool thenRelease) {
  const Owned<ibv_srq> shared = createSharedQueue(device.domain.get(), 32).value();
  const ReceiveLayout layout = layoutOf(shared.get()).value();
  ReceiveQueue queue;
  queue.open(layout, shape);
  const auto posted = [&] { return be32toh(*layout.record); };
  const auto after = [&](uint16_t index) {
    return be16toh(reinterpret_cast<mlx5_wqe_srq_next_seg*>(layout.entries)[index * 2].next_wqe_index);
  };

  Slot stalled{};
  Slot busy{};
  queue.post(std::array{&stalled, &busy});
  for (uint16_t index = after(0), taken = 1; taken <= 200 && taken < posted(); ++taken) {
    BOOST_REQUIRE(queue.take(std::exchange(index, after(index))) == &busy);
    queue.post(std::array{&busy});
  }
  if (thenRelease) BOOST_TEST(queue.take(0) == &stalled);
  return posted();
}

/// Send queues of mlx5-rc on one device context, which is polled by hand.
struct SendQueues : BareDevice, SendQueue::Owner {
  void onPacket(Bytes) override { ++packets; }
  void service() override {}

  /// Returns a sender and a receiver, with the CQEs of four packets waiting at each.
  std::array<std::unique_ptr<SendQueue>, 2> exchangePackets() {
    std::array sendQueues{context->createSendQueue(route).value(), context->createSendQueue(route).value()};
    for (const int i : {0, 1}) {
      sendQueues[i]->setOwner(*this);
      sendQueues[i]->queuePair().connect(sendQueues[1 - i]->queuePair().address()).value();
    }
    for (int i = 0; i < 4; ++i) {
      Slot* slot = sendQueues[0]->takeSlot();
      sendQueues[0]->push(
          {.work = {.signalled = true, .first = {slot->data, 100, slot->localKey}}, .slot = slot});
    }
    sendQueues[0]->post();
    nic_model::settle();
    return sendQueues;
  }

  Options small = [] {
    Options changed = testOptions();
    changed.rdmaReceiveBuffers = 48;
    return changed;
  }();
  Loop loop{small, makeSystemEnvironment()};
  Poller poller;
  PinBudget budget{small};
  std::shared_ptr<DeviceContext> context =
      DeviceContext::create(loop, poller, budget, route.device, mlx5RcDataPath()).value();
  DirectPath& path = static_cast<DirectPath&>(context->path());
  size_t packets = 0;
};

BOOST_AUTO_TEST_SUITE(only_mlx5_queues)

BOOST_FIXTURE_TEST_CASE(rc_wqes_are_those_of_libmlx5, Twins) {
  open(false);
  compareAll();
}

BOOST_FIXTURE_TEST_CASE(dc_wqes_are_those_of_libmlx5, Twins) {
  open(true);
  compareAll();
}

BOOST_FIXTURE_TEST_CASE(a_stalled_entry_holds_up_a_cyclic_receive_queue_and_not_a_list, BareDevice) {
  BOOST_TEST(postedBehindAStall(*this, Mlx5ReceiveQueue::List, false) == 202U);
  BOOST_TEST(postedBehindAStall(*this, Mlx5ReceiveQueue::Cyclic, false) == 63U);
  BOOST_TEST(postedBehindAStall(*this, Mlx5ReceiveQueue::Cyclic, true) == 64U);
}

BOOST_FIXTURE_TEST_CASE(a_queue_pair_that_goes_leaves_no_cqe_in_its_name_and_spares_those_of_others,
                        SendQueues) {
  const auto staying = exchangePackets();
  BOOST_REQUIRE(!path.sendCompletions().empty());
  exchangePackets();
  BOOST_TEST(path.sendCompletions().empty());
  BOOST_TEST(staying[0]->retired() == 4U);
  std::vector<bool> disowned;
  path.receiveCompletions().poll(16, [&](Cqe cqe) { disowned.push_back(cqe.qpNumber() == 0); });
  BOOST_TEST((disowned == std::vector{false, false, false, false, true, true, true, true}));
}

BOOST_FIXTURE_TEST_CASE(a_queue_pair_that_goes_gives_back_the_buffers_of_its_unread_packets, SendQueues) {
  const uint64_t notReady = nic_model::counter("rnr_naks");
  for (size_t round = 1; round <= 20; ++round) {
    exchangePackets();
    const auto successors = exchangePackets();
    context->drainReceives();
    BOOST_REQUIRE(packets == 4 * round);
  }
  BOOST_TEST(nic_model::counter("rnr_naks") == notReady);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
