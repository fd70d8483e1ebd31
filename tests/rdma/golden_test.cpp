// RDMA links whose listener is a bare queue pair, written from docs/wire-format.md alone.
#include <errand/protocols/messaging.h>
#include <errand/transport/base/text.h>

#include <conformance/foreign_listener.h>
#include <mlx5/bare_device.h>

namespace errand::test {
namespace {

using detail::Owned;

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
    std::string offer = listener.awaitOffer();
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
    BOOST_TEST(matches(receive(), "00 00 0000 06000000"));
    send("00 00 0000 06000000");
  }

  std::vector<char> memory = std::vector<char>((kReceives + 1) * kBufferBytes);
  Owned<ibv_mr> region{
      created(ibv_reg_mr(domain.get(), memory.data(), memory.size(), IBV_ACCESS_LOCAL_WRITE), "ibv_reg_mr")};
  Owned<ibv_cq> sends{created(ibv_create_cq(context, 4, nullptr, nullptr, 0), "ibv_create_cq")};
  Owned<ibv_cq> receives{created(ibv_create_cq(context, kReceives, nullptr, nullptr, 0), "ibv_create_cq")};
  Owned<ibv_srq> queue;
  std::vector<Owned<ibv_qp>> pairs;

  std::vector<std::byte> source = pattern(128 * kKiB, 1);
  const std::string sourceAddress = word(reinterpret_cast<uintptr_t>(source.data()));
  const uint64_t value = 42;
  const Bytes payload = detail::bytesOf(value);
  Worker worker;
  ForeignListener listener{[this] { worker.progress(); }};
  Endpoint endpoint = worker.connect(listener.address());
};

struct ForeignRc : ForeignRdma {
  /// Grants just enough for the Probe and the Select.
  void setup() {
    const std::string offer = awaitOffer();
    BOOST_TEST(offer.size() == 80U);
    listener.answer(termsWith(2) + pairWith(offer, 8));
    probe();
    BOOST_TEST(matches(receive(), "00 .. 0020 07000000"));  // Select, and Starved.
  }
};

struct ForeignMatching : ForeignRdma {
  ForeignMatching() : ForeignRdma(true) {}

  void setup() {
    const std::string offer = awaitOffer();
    BOOST_TEST_REQUIRE(offer.size() == 160U);
    BOOST_TEST(matches(offer.substr(80, 16), "01000000 00000000"));  // It fetches.
    const std::string first = pairWith(offer, 48);
    listener.answer(termsWith(8) + first + "01000000 00000000" + pairWith(offer, 8));
    probe();
    BOOST_TEST(matches(receive(), "00 .. 0000 07000000"));
  }
};

BOOST_AUTO_TEST_SUITE(only_rc)
BOOST_FIXTURE_TEST_SUITE(golden, ForeignRc)

BOOST_AUTO_TEST_CASE(frames_share_a_packet_once_credit_is_granted) {
  const Future<> first = endpoint.push({}, payload.first(1));
  const Future<> second = endpoint.push({}, payload);
  send("00 04 0040 00000000");
  BOOST_TEST(matches(receive(),
                     "00 .. 0900 10002100 0000 0000 00000000 2a00000000000000"
                     "00 00 1000 10002100 0000 0000 00000000 2a00000000000000"));
}

BOOST_AUTO_TEST_CASE(half_a_window_of_packets_earns_a_grant) {
  for (int i = 0; i < 4; ++i) send("00 00 0800 12000000 00000000 00000000");  // An Ack.
  BOOST_TEST(matches(receive(), "00 0. 0040 00000000"));
}

BOOST_AUTO_TEST_CASE(a_region_is_offered_by_a_key_that_the_device_honours) {
  send("00 04 0040 00000000");
  Future<> sent = endpoint.push({}, source);
  const std::string packet = receive();
  BOOST_TEST_REQUIRE(matches(packet,
                             "00 .. 4800 10032100 0000 0000 00000000"
                             "0000020000000000 00000000 01000000"  // The payload has a ticket,
                             "0000020000000000 01000000 00000000"  // with one region.
                             "0000020000000000" +
                                 sourceAddress + "........ 01000000 0000020000000000"));
  BOOST_TEST(findsSource(numberAt(packet, 56, 8), numberAt(packet, 64, 4)));
  send(
      "00 00 0800 12000000 01000000 00000000"                    // Ack,
      "00 00 1000 18000000 0100000000000000 0000000000000000");  // and Done.
  listener.until([&] { return sent.ready(); });
  BOOST_TEST(succeeded(sent.wait()));
}

BOOST_AUTO_TEST_CASE(a_grant_gives_the_terms_of_a_region_and_lasts_until_its_release) {
  ExposedMemory exposed = worker.expose(source, {.read = true}).value();
  const std::string name = hexOfText(detail::asText(exposed.key().pack())).substr(16, 48);
  send("00 04 5000 10014300 4800 0000 00000000" + word(9) + name + std::string(80, '0'));
  const std::string reply = receive();
  BOOST_TEST_REQUIRE(matches(reply, "00 .. 4800 10004400 4000 .... 0.000000" + word(9) + word(0) + word(0) +
                                        sourceAddress +
                                        "........ 01000000 0000020000000000"  // The key.
                                        "0000020000000000 0100 0000 00000000"));
  BOOST_TEST(findsSource(numberAt(reply, 40, 8), numberAt(reply, 48, 4)));

  BOOST_TEST(matches(receive(), "00 .. 0800 12000000 01000000 *"));  // Ack.

  Future<> revoked = exposed.revoke();
  BOOST_TEST(matches(receive(), "00 .. 2000 10..4500 1800 .... 01000000" + name));  // Recall.
  BOOST_TEST(!revoked.ready());
  send("00 00 2000 10004600 1800 0000 02000000" + name);  // Release.
  listener.until([&] { return revoked.ready(); });
  BOOST_TEST(succeeded(revoked.wait()));
}

BOOST_AUTO_TEST_CASE(the_last_packet_needs_no_credit) {
  send("00 00 0000 7f000000");  // A frame of no known kind, which earns a Goodbye.
  BOOST_TEST(matches(receive(), "00 .. ..80 19000000 0000000000000000 00000000 0c000000 *"));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(only_tag_offload)
BOOST_FIXTURE_TEST_SUITE(golden, ForeignMatching)

BOOST_AUTO_TEST_CASE(an_eager_message_has_its_receipts_in_the_tag_header_and_the_immediate_data) {
  send("00 00 0800 10002100 0000 0000 00000000");  // A message of 5 units.
  Future<Message> pushed = endpoint.pull();
  listener.until([&] { return pushed.ready(); });
  BOOST_TEST(succeeded(pushed.wait()));
  const Future<> sent = endpoint.sendTag(7, payload, {.sync = true});
  BOOST_TEST(matches(receive(), "03 000000 00000001 0000000000000007 2a00000000000000 00010005"));
}

BOOST_AUTO_TEST_CASE(a_large_message_follows_a_rendezvous_request) {
  const Future<> sent = endpoint.sendTag(7, source);
  const std::string request = receive();
  BOOST_TEST_REQUIRE(
      matches(request, "01 000000 ........ 0000000000000007 ................ ........ 00020000"));
  BOOST_TEST(findsSource(be64toh(numberAt(request, 16, 8)), be32toh(numberAt(request, 24, 4))));
  BOOST_TEST(matches(receive(), "00 .. 5000 10032000 0800 0000 00000000 0700000000000000 *"));
}

BOOST_AUTO_TEST_CASE(any_other_message_follows_a_bare_tag_header) {
  const Future<> sent = endpoint.sendTag(7, Bytes(source).first(10'000), {.protocol = Protocol::Eager});
  BOOST_TEST(matches(receive(), "03 000000 00000000 0000000000000007"));
  BOOST_TEST(matches(receive(), "00 .. .... 10022000 0800 0000 00000000 0700000000000000 *"));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(only_mlx5_dc)

BOOST_FIXTURE_TEST_CASE(a_golden_packet_starts_with_the_header_that_the_address_gave, ForeignRdma) {
  BOOST_TEST(matches(awaitOffer().substr(56), "......00 ................ ........ 0000 ...."));
  ibv_qp_init_attr_ex wanted{};
  wanted.send_cq = wanted.recv_cq = receives.get();
  wanted.srq = queue.get();
  wanted.qp_type = IBV_QPT_DRIVER;
  wanted.comp_mask = IBV_QP_INIT_ATTR_PD;
  wanted.pd = domain.get();
  mlx5dv_qp_init_attr direct{};
  direct.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC;
  direct.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCT;
  direct.dc_init_attr.dct_access_key = 0xacce55;
  ibv_qp* target =
      pairs.emplace_back(created(mlx5dv_create_qp(context, &wanted, &direct), "a DC target")).get();
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  attributes.port_num = route.port;
  require(ibv_modify_qp(target, &attributes,
                        IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
          "ibv_modify_qp");
  attributes.qp_state = IBV_QPS_RTR;
  attributes.path_mtu = static_cast<ibv_mtu>(route.address.mtu);
  attributes.ah_attr = route.pathTo(route.address, options).value();
  require(
      ibv_modify_qp(target, &attributes, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER),
      "ibv_modify_qp");

  listener.answer(termsWith(8) + portAddress() + hexOfNumber(target->qp_num, 4) + word(0xacce55) +
                  "01020304 0506 ff07");
  BOOST_TEST(matches(receive(), "01020304 0506 ff07 00 00 0000 06000000"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
