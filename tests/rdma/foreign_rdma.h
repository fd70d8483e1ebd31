// The listener's end of an RDMA link, on bare queue pairs and written from docs/wire-format.md alone.
#pragma once

#include <errand/protocols/messaging.h>

#include <conformance/foreign_listener.h>
#include <mlx5/bare_device.h>

namespace errand::test {

/// Receives through one shared queue, and sends and reads from the last of its buffers.
struct ForeignRdma : BareDevice {
  static constexpr size_t kBufferBytes = 8192;
  static constexpr size_t kReceives = 16;
  static constexpr uint32_t kFirstSequence = 0x123456;

  explicit ForeignRdma(bool tagOffload = false) : worker(withTagOffload(tagOffload)) {
    ibv_srq_init_attr wanted{.srq_context = nullptr, .attr = {kReceives, 1, 0}};
    queue.reset(created(ibv_create_srq(domain.get(), &wanted), "ibv_create_srq"));
    for (size_t i = 0; i < kReceives; ++i) {
      ibv_sge piece = pieceOf(i, kBufferBytes);
      ibv_recv_wr request{i, nullptr, &piece, 1};
      ibv_recv_wr* refused = nullptr;
      require(ibv_post_srq_recv(queue.get(), &request, &refused), "ibv_post_srq_recv");
    }
  }

  static Options withTagOffload(bool on) {
    Options chosen = testOptions();
    chosen.tagOffload = on;
    return chosen;
  }

  char* bufferAt(size_t index) { return &memory[index * kBufferBytes]; }
  ibv_sge pieceOf(size_t index, size_t sizeBytes) {
    return {reinterpret_cast<uintptr_t>(bufferAt(index)), static_cast<uint32_t>(sizeBytes), region->lkey};
  }

  std::string portAddress() const {
    const auto& [gid, lid, fabric, mtu] = route.address;
    const char* kind = fabric == detail::Fabric::InfiniBand ? "00"
                       : fabric == detail::Fabric::RoceV1   ? "01"
                                                            : "02";
    return hexOfText({reinterpret_cast<const char*>(gid.data()), gid.size()}) + hexOfNumber(lid, 2) + kind +
           hexOfNumber(mtu, 1);
  }
  /// The start of a link address, with no atomics.
  std::string termsWith(uint16_t credits) const {
    return hexOfNumber(route.maxMessageBytes, 4) + "0000" + hexOfNumber(credits, 2);
  }
  std::string awaitOffer() {
    std::string offer =
        listener.awaitOffer(portAddress() + hexOfNumber(route.partitionKey, 2) + "6400" +
                            hexOfNumber(route.managerLid, 2) + "40 01 00 00" + hexOfNumber(route.port, 1) +
                            hexOfNumber(route.gidIndex, 1) + hexOfText("card0") + std::string(54, '0'));
    // Of the atomics, every device here has these two.
    BOOST_TEST((numberAt(offer, 4, 2) & 0x2100) == 0x2100U);
    BOOST_TEST_REQUIRE(
        matches(offer, hexOfNumber(route.maxMessageBytes, 4) + ".... 0800" + portAddress() + "*"));
    return offer;
  }

  /// Connects a new queue pair to the one whose address starts at `offset`, and gives its own.
  std::string pairWith(const std::string& offer, size_t offset) {
    BOOST_TEST_REQUIRE(matches(offer.substr(2 * offset, 64), portAddress() + "......00 ......00 ..000000"));
    ibv_qp_init_attr wanted{nullptr, sends.get(), receives.get(), queue.get(), {4, 0, 1, 0, 0}, IBV_QPT_RC,
                            1};
    ibv_qp* pair = pairs.emplace_back(created(ibv_create_qp(domain.get(), &wanted), "ibv_create_qp")).get();
    connect(pair, numberAt(offer, offset + 20, 4), numberAt(offer, offset + 24, 4), kFirstSequence);
    return portAddress() + hexOfNumber(pair->qp_num, 4) + hexOfNumber(kFirstSequence, 4) + "01000000";
  }

  ibv_wc await(ibv_cq* from, Where where) {
    ibv_wc completion{};
    listener.until([&] { return ibv_poll_cq(from, 1, &completion) == 1; }, where);
    BOOST_REQUIRE(completion.status == IBV_WC_SUCCESS);
    return completion;
  }
  /// On the first queue pair.
  void run(ibv_send_wr request, size_t sizeBytes, Where where) {
    ibv_sge piece = pieceOf(kReceives, sizeBytes);
    request.sg_list = &piece;
    request.num_sge = 1;
    ibv_send_wr* refused = nullptr;
    require(ibv_post_send(pairs.front().get(), &request, &refused), "ibv_post_send");
    await(sends.get(), where);
  }
  void send(std::string_view packet, Where where = {}) {
    ibv_send_wr request{};
    request.opcode = IBV_WR_SEND;
    run(request, textOfHex(packet).copy(bufferAt(kReceives), kBufferBytes), where);
  }
  /// Whether reading there finds the start of `source`.
  bool findsSource(uint64_t address, uint32_t key, Where where = {}) {
    ibv_send_wr request{};
    request.opcode = IBV_WR_RDMA_READ;
    request.wr.rdma = {address, key};
    run(request, kBufferBytes, where);
    return std::memcmp(bufferAt(kReceives), source.data(), kBufferBytes) == 0;
  }
  /// The packet, and then any immediate data as it is on the wire.
  std::string receive(Where where = {}) {
    const ibv_wc completion = await(receives.get(), where);
    return hexOfText({bufferAt(completion.wr_id), completion.byte_len}) +
           ((completion.wc_flags & IBV_WC_WITH_IMM) != 0 ? hexOfNumber(completion.imm_data, 4) : "");
  }

  void probe() {
    // Padded to the MTU.
    const size_t mtuBytes = route.address.mtuBytes();
    BOOST_TEST(matches(receive(), "00 00" + hexOfNumber(mtuBytes + 4, 2) + "06000000 1400" +
                                      hexOfNumber(mtuBytes, 2) + std::string(2 * mtuBytes + 8, '0')));
    send("00 00 0000 06000000");
  }

  std::vector<char> memory = std::vector<char>((kReceives + 1) * kBufferBytes);
  detail::Owned<ibv_mr> region{
      created(ibv_reg_mr(domain.get(), memory.data(), memory.size(), unsigned{IBV_ACCESS_LOCAL_WRITE}),
              "ibv_reg_mr")};
  detail::Owned<ibv_cq> sends{created(ibv_create_cq(context, 4, nullptr, nullptr, 0), "ibv_create_cq")};
  detail::Owned<ibv_cq> receives{
      created(ibv_create_cq(context, kReceives, nullptr, nullptr, 0), "ibv_create_cq")};
  detail::Owned<ibv_srq> queue;
  std::vector<detail::Owned<ibv_qp>> pairs;

  std::vector<std::byte> source = pattern(256 * kKiB, 1);
  /// Every grant has an address of its own.
  const std::string sourceAddress = std::string(16, '.');
  const uint64_t value = 42;
  const Bytes payload = detail::bytesOf(value);
  Worker worker;
  ForeignListener listener{[this] { worker.progress(); }};
  Endpoint endpoint = worker.connect(listener.address());
};

}  // namespace errand::test
