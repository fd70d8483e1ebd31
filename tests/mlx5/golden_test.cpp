// What tag offload and DC add to the packets of a link.
#include <rdma/foreign_rdma.h>

namespace errand::test {
namespace {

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

struct ForeignDc : ForeignRdma {
  static constexpr uint64_t kAccessKey = 0xacce55;

  ibv_qp* create(mlx5dv_dc_type type) {
    ibv_qp_init_attr_ex wanted{};
    wanted.send_cq = sends.get();
    wanted.recv_cq = receives.get();
    wanted.qp_type = IBV_QPT_DRIVER;
    wanted.comp_mask = IBV_QP_INIT_ATTR_PD;
    wanted.pd = domain.get();
    mlx5dv_qp_init_attr direct{};
    direct.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC;
    direct.dc_init_attr.dc_type = type;
    if (type == MLX5DV_DCTYPE_DCT) {
      wanted.srq = queue.get();
      direct.dc_init_attr.dct_access_key = kAccessKey;
    } else {
      wanted.cap = {4, 0, 1, 0, 0};
      wanted.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
      wanted.send_ops_flags = IBV_QP_EX_WITH_SEND;
    }
    return pairs.emplace_back(created(mlx5dv_create_qp(context, &wanted, &direct), "mlx5dv_create_qp")).get();
  }

  /// Gives its number.
  uint32_t openTarget() {
    ibv_qp* target = create(MLX5DV_DCTYPE_DCT);
    ibv_qp_attr attributes{};
    attributes.port_num = route.port;
    attributes.path_mtu = static_cast<ibv_mtu>(route.address.mtu);
    attributes.ah_attr = path;
    attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    const auto enter = [&](ibv_qp_state state, int mask) {
      attributes.qp_state = state;
      require(ibv_modify_qp(target, &attributes, IBV_QP_STATE | mask), "ibv_modify_qp");
    };
    enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER);
    return target->qp_num;
  }

  void sendTo(uint32_t target, uint64_t accessKey, std::string_view packet) {
    ibv_qp* initiator = create(MLX5DV_DCTYPE_DCI);
    connectToItself(initiator);
    const std::unique_ptr<ibv_ah, decltype(&ibv_destroy_ah)> handle(
        created(ibv_create_ah(domain.get(), &path), "ibv_create_ah"), ibv_destroy_ah);
    const ibv_sge piece = pieceOf(kReceives, textOfHex(packet).copy(bufferAt(kReceives), kBufferBytes));
    ibv_qp_ex* work = ibv_qp_to_qp_ex(initiator);
    ibv_wr_start(work);
    work->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_send(work);
    mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(work), handle.get(), target, accessKey);
    ibv_wr_set_sge_list(work, 1, &piece);
    require(ibv_wr_complete(work), "ibv_wr_complete");
    await(sends.get(), {});
  }

  ibv_ah_attr path = route.pathTo(route.address, options).value();
};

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
      matches(request, "01 000000 ........ 0000000000000007 ................ ........ 00040000"));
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
BOOST_FIXTURE_TEST_SUITE(golden, ForeignDc)

BOOST_AUTO_TEST_CASE(packets_count_up_from_the_header_that_the_address_gave) {
  const std::string offer = awaitOffer();
  BOOST_TEST_REQUIRE(offer.size() == 96U);
  listener.answer(termsWith(8) + portAddress() + hexOfNumber(openTarget(), 4) + word(kAccessKey) +
                  "01020304 0506 ff07");
  BOOST_TEST(matches(receive(), "01020304 0506 ff07 00 00 .... 06000000 1400 *"));  // Probe.
  sendTo(numberAt(offer, 28, 4), numberAt(offer, 32, 8), offer.substr(80) + "00 00 0000 06000000");
  BOOST_TEST(matches(receive(), "01020304 0506 0008 00 .. 0000 07000000"));  // Select.
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
