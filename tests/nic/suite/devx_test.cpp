// Mistakes in DEVX commands. UCX shows that the model takes good ones.

#include <poll.h>

#include <array>
#include <tuple>

#include "rig.h"

namespace rig {
namespace {

/// The fields of a command: an offset and a width in bits, and a value. A later one replaces an earlier.
using Fields = std::vector<std::tuple<uint32_t, uint32_t, uint64_t>>;

Fields operator+(Fields fields, const Fields& more) {
  fields.insert(fields.end(), more.begin(), more.end());
  return fields;
}

std::array<uint8_t, 352> encode(const Fields& fields) {
  std::array<uint8_t, 352> in{};
  for (auto [offset, bits, value] : fields) {
    for (uint32_t bit = offset + bits; bit-- > offset; value >>= 1)
      in[bit / 8] = (in[bit / 8] & ~(0x80 >> bit % 8)) | (value & 1) << (7 - bit % 8);
  }
  return in;
}

struct DevxHost : Fixture, Host {
  DevxHost() {
    mlx5dv_obj object{};
    object.pd = {pd, &domain};
    object.cq = {cq, &completions};
    check(mlx5dv_init_obj(&object, MLX5DV_OBJ_PD | MLX5DV_OBJ_CQ) == 0, "mlx5dv_init_obj");
  }
  void teardown() {
    for (; !objects.empty(); objects.pop_back()) BOOST_TEST(mlx5dv_devx_obj_destroy(objects.back()) == 0);
    BOOST_TEST(mlx5dv_devx_umem_dereg(umem) == 0);
    mlx5dv_devx_free_uar(uar);
    BOOST_TEST(counted("violations") == 0U);
  }

  /// Returns the new object's number, or 0 if it is refused.
  uint32_t create(const Fields& fields) {
    auto in = encode(fields);
    uint32_t out[4] = {};
    mlx5dv_devx_obj* made = mlx5dv_devx_obj_create(context, in.data(), in.size(), out, sizeof(out));
    if (made != nullptr) objects.push_back(made);
    return made != nullptr ? be32toh(out[2]) : 0;
  }
  /// Changes the last object.
  bool modify(uint16_t opcode, uint32_t number, const Fields& fields = {}) {
    auto in = encode(Fields{{0, 16, opcode}, {0x48, 24, number}} + fields);
    uint32_t out[4] = {};
    return mlx5dv_devx_obj_modify(objects.back(), in.data(), in.size(), out, sizeof(out)) == 0;
  }
  void checkRefused(const Fields& good, const Fields& mistakes) {
    for (const auto& mistake : mistakes)
      BOOST_TEST(create(good + Fields{mistake}) == 0U, "the field at " << std::get<0>(mistake));
  }

  /// 64 entries of 256 bytes.
  Fields workQueue(uint32_t at) const {
    return {{at + 0x48, 24, domain.pdn}, {at + 0x80, 64, 16384},          {at + 0x10c, 4, 8},
            {at + 0x11b, 5, 6},          {at + 0x140, 32, umem->umem_id}, {at + 0x160, 32, umem->umem_id}};
  }
  Fields rmp() const { return Fields{{0, 16, 0x90c}, {0x108, 4, 1}} + workQueue(0x280); }
  Fields xrq() const {
    return Fields{{0, 16, 0x717}, {0x94, 4, 1}, {0x9c, 4, 1}, {0xc8, 24, completions.cqn}, {0x180, 4, 4}} +
           workQueue(0x480);
  }
  Fields qp(uint32_t shared) const {
    return {{0, 16, 0x500},
            {0xd3, 2, 3},
            {0xe8, 24, domain.pdn},
            {0x111, 4, 4},
            {0x128, 24, uar->page_id},
            {0x4a8, 24, completions.cqn},
            {0x5a8, 24, completions.cqn},
            {0x5c0, 64, 16448},
            {0x625, 3, 1},
            {0x628, 24, shared},
            {0x7e0, 32, umem->umem_id},
            {0x840, 32, umem->umem_id}};
  }
  Fields dct(uint32_t shared) const {
    return {{0, 16, 0x710},          {0xc8, 24, completions.cqn}, {0x128, 24, shared},
            {0x148, 24, domain.pdn}, {0x1c5, 3, IBV_MTU_1024},    {0x1c8, 8, 1}};
  }

  alignas(64) uint8_t rings[20480] = {};
  mlx5dv_pd domain{};
  mlx5dv_cq completions{};
  mlx5dv_devx_umem* umem = mlx5dv_devx_umem_reg(context, rings, sizeof(rings), 0);
  mlx5dv_devx_uar* uar = mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_BF);
  std::vector<mlx5dv_devx_obj*> objects;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(devx, DevxHost)

BOOST_AUTO_TEST_CASE(a_shared_queue_needs_valid_fields_and_stays_while_in_use) {
  // Its state; strides without tags; the domain; a record and a ring beyond the umem; the umem.
  checkRefused(
      rmp(),
      {{0x108, 4, 0}, {0x280, 4, 2}, {0x2c8, 24, 999}, {0x300, 64, 20480}, {0x39b, 5, 7}, {0x3e0, 32, 999}});
  const Fields strided = xrq() + Fields{{0x480, 4, 3}, {0x5b4, 4, 10}, {0x5bd, 3, 4}};
  // The CQ; the list's size; 4 strides; 16, for which an entry is too small; strides of 64 bytes.
  checkRefused(strided, {{0xc8, 24, 999}, {0x180, 4, 8}, {0x5b4, 4, 9}, {0x5b4, 4, 11}, {0x5bd, 3, 0}});
  BOOST_TEST(create(strided) != 0U);
  BOOST_TEST(create(qp(create(rmp()))) != 0U);
  BOOST_TEST(mlx5dv_devx_obj_destroy(objects[1]) == EBUSY);
  BOOST_TEST(mlx5dv_devx_umem_dereg(umem) == EBUSY);
}

BOOST_AUTO_TEST_CASE(a_queue_pair_needs_valid_fields_and_states_and_tells_subscribers_of_its_last_wqe) {
  const Fields good = qp(create(rmp()));
  // The migration state; rendezvous on an RMP; the ring's size; the register; the shared queue; the scatter.
  checkRefused(
      good, {{0xd3, 2, 0}, {0xd8, 4, 1}, {0x111, 4, 9}, {0x128, 24, 999}, {0x628, 24, 999}, {0x6f8, 8, 2}});
  const uint32_t number = create(good);
  const Fields port{{0x2a8, 8, 1}};
  BOOST_TEST(!modify(0x504, number));
  BOOST_TEST(!modify(0x502, number + 1, port));
  BOOST_TEST(modify(0x502, number, port));
  BOOST_TEST(!modify(0x502, number, port));
  // On RoCE it lacks the peer's MAC address.
  BOOST_TEST(modify(0x503, number, port + Fields{{0x100, 3, IBV_MTU_1024}, {0x103, 5, 30}}) == !roce);
  BOOST_TEST(!modify(0x504, number, {{0x440, 4, 9}}));
  BOOST_TEST(modify(0x504, number, {{0x440, 4, 8}}) == !roce);

  auto* events =
      mlx5dv_devx_create_event_channel(context, MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA);
  uint16_t types[] = {0x13, 0x7f};
  BOOST_TEST(mlx5dv_devx_subscribe_devx_event(events, objects.back(), 2, &types[0], 77) == 0);
  BOOST_TEST(mlx5dv_devx_subscribe_devx_event(events, objects.back(), 2, &types[1], 78) == EINVAL);
  pollfd readable{events->fd, POLLIN, 0};
  BOOST_TEST(::poll(&readable, 1, 0) == 0);
  BOOST_TEST(modify(0x507, number));
  BOOST_REQUIRE(::poll(&readable, 1, 0) == 1);
  mlx5dv_devx_async_event_hdr event{};
  BOOST_TEST((mlx5dv_devx_get_event(events, &event, sizeof(event)) == 8 && event.cookie == 77));
  BOOST_TEST(asyncEvents().empty());
  mlx5dv_devx_destroy_event_channel(events);
}

BOOST_AUTO_TEST_CASE(a_dc_target_matches_tags_only_on_a_queue_that_is_set_up_for_it) {
  const Fields mtu{{0x8d, 3, IBV_MTU_1024}};
  const uint32_t forRc = create(xrq());
  BOOST_TEST(!modify(0x726, forRc, mtu));
  BOOST_TEST(create(dct(forRc)) == 0U);
  const uint32_t forDc = create(xrq() + Fields{{0xff, 1, 1}});
  const Fields fetching = dct(forDc) + Fields{{0x98, 4, 1}};
  BOOST_TEST(create(fetching) == 0U);
  BOOST_TEST(!modify(0x726, forDc));
  BOOST_TEST(modify(0x726, forDc, mtu));
  // Atomics without a mode; 32-byte scatter; the MTU; the port.
  checkRefused(fetching, {{0xee, 1, 1}, {0x108, 8, 1}, {0x1c5, 3, 0}, {0x1c8, 8, 2}});
  BOOST_TEST(create(fetching) != 0U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace rig
