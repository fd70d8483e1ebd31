// Transfers over several cards: the model's InfiniBand ones, and two of Soft-RoCE.
#include <errand/transport/memory/buffer_pool.h>

#include <filesystem>

#include "model_rig.h"
#include "sink.h"

namespace errand::test {
namespace {

Options onCards(const char* devices) {
  Options options = testOptions();
  options.devices = devices;
  options.maxPinnedBytes = 256 * kMiB;
  options.rdmaRetryTime = 50ms;
  return options;
}

constexpr const char* kThreeCards = "mlx5_1,mlx5_2,mlx5_3";

struct LinkRails : Settings, Mover {
  explicit LinkRails(const Options& options = onCards(kThreeCards)) : Mover(options, options) {
    set("timeout_us", "1000", "0");
  }

  void moveAll() {
    fillPattern(from.bytes(), ++seed);
    BOOST_TEST(succeeded(move({from.bytes()}, into.bytes())));
    BOOST_TEST(isPattern(into.bytes(), from.bytes().size(), seed));
  }
  void untilRails(size_t count) {
    const auto has = [&](LinkEnd& end) {
      return end.loop.counters().rdmaRailsOpened - end.loop.counters().rdmaRailsLost == count - 1;
    };
    for (const TimePoint limit = now() + patience(); !has(near) || !has(far); moveAll())
      BOOST_REQUIRE(now() < limit);
  }
  static std::array<size_t, 16> bytesByRail(const Offer& offer) {
    std::array<size_t, 16> bytes{};
    for (const auto& [sizeBytes, key] : offer.regions) bytes.at((key.token >> 40) & 0xff) += sizeBytes;
    return bytes;
  }

  Buffer from = far.loop.buffers().allocate(3 * kMiB).value();
  Buffer into = near.loop.buffers().allocate(3 * kMiB).value();
  uint64_t seed = 0;
};

struct CallRails : Sink {
  void open(const char* devices, size_t sizeBytes) {
    serverOptions = clientOptions = onCards(devices);
    Sink::open();
    from = client->allocate(sizeBytes).value();
    into = server->allocate(sizeBytes).value();
  }
  void teardown() {
    from = {};
    into = {};
    Sink::teardown();
  }
  void untilRails(const std::string& count) {
    for (const TimePoint limit = now() + patience(); !contains(probe.connection()->path, count + " rails");) {
      BOOST_REQUIRE(now() < limit);
      BOOST_REQUIRE(moves(from.bytes(), into.bytes()));
    }
  }
  /// `fault` strikes while a transfer is being read through all the rails.
  void checkThatATransferSurvives(const std::function<void()>& fault) {
    fillPattern(from.bytes(), 1);
    const uint64_t before = server->counters().bytesRdmaReadOnRails;
    PendingNote call = offer(from.bytes());
    until([&] { return server->counters().bytesRdmaReadOnRails > before; });
    fault();
    BOOST_TEST(succeeded(finish(call)));
    BOOST_TEST(isPattern(into.bytes(), into.bytes().size(), 1));
    until([&] { return server->counters().rdmaRailsLost > 0; });
  }

  Buffer from;
  Buffer into;
};

struct ModelCallRails : Settings, CallRails {
  void setup() {
    set("timeout_us", "1000", "0");
    open(kThreeCards, 6 * kMiB);
    untilRails("3");
    // It keeps its reads until the fault.
    set("mlx5_2:bytes_per_second", "100000", "0");
  }
};

BOOST_AUTO_TEST_SUITE(only_cards)
BOOST_AUTO_TEST_SUITE(rails)

BOOST_FIXTURE_TEST_CASE(large_transfers_are_striped_by_rate_and_small_ones_are_not, LinkRails) {
  set("mlx5_1:gigabits", "200", "100");
  connectByPorts();
  untilRails(3);
  const std::vector<Bytes> many(8, from.bytes());
  Offer large = offer(many);
  const auto bytes = bytesByRail(large);
  BOOST_TEST((bytes[0] >= 11 * kMiB && bytes[0] <= 13 * kMiB), bytes[0]);
  for (const size_t rail : {1, 2})
    BOOST_TEST((bytes[rail] >= 5 * kMiB && bytes[rail] <= 7 * kMiB), bytes[rail]);
  revoke(large);
  BOOST_TEST(bytesByRail(offer({from.bytes().first(300 * kKiB)}))[0] == 300 * kKiB);

  moveAll();
  const Gain commands("commands");
  moveAll();
  BOOST_TEST(commands() == 0U);
  BOOST_TEST(near.loop.counters().bytesRdmaReadOnRails > 0U);
}

BOOST_FIXTURE_TEST_CASE(a_port_that_one_queue_pair_cannot_fill_gets_two, LinkRails) {
  set("mlx5_1:gigabits", "400", "100");
  for (const char* name : {"mlx5_2:gigabits", "mlx5_3:gigabits"}) set(name, "25", "100");
  connectByPorts();
  untilRails(2);
  BOOST_TEST(contains(near.link->path(), "400 Gb/s"));
  const auto bytes = bytesByRail(offer(std::vector<Bytes>(2, from.bytes())));
  BOOST_TEST((bytes[0] == 3 * kMiB && bytes[1] == 3 * kMiB));
}

BOOST_FIXTURE_TEST_CASE(reads_end_in_order_and_those_of_a_rail_that_fails_as_stale, LinkRails) {
  connectByPorts();
  untilRails(3);
  Offer made = offer({from.bytes()});
  set("mlx5_2:hold", "on", "off");
  fillCanary(into.bytes());
  Ending ending;
  startReads(made, into.bytes(), ending);
  const Gain read("read_bytes");
  until([&] { return read() == 2 * kMiB; });
  const size_t held = std::ranges::find_if(made.regions,
                                           [&](const auto& region) {
                                             return isCanary(into.bytes().subspan(
                                                 (&region - made.regions.data()) * kMiB, kMiB));
                                           }) -
                      made.regions.begin();
  shareKeys();
  BOOST_TEST(ending.statuses.size() <= held);

  set("mlx5_2:port", "down", "up");
  until([&] { return ending.statuses.size() == 3; });
  for (size_t i = 0; i < 3; ++i)
    BOOST_TEST((i == held ? failed(ending.statuses[i], ErrorCode::Stale) : succeeded(ending.statuses[i])));
  nic_model::set("mlx5_2:hold", "off");
  nic_model::set("mlx5_2:port", "up");
  untilRails(3);

  // The rail has its number again, and its old keys are still refused.
  fillCanary(into.bytes());
  BOOST_TEST(failed(this->read(made.regions[held].key, 0, into.bytes().first(kMiB)), ErrorCode::Stale));
  BOOST_TEST(isCanary(into.bytes()));
  revoke(made);
}

BOOST_AUTO_TEST_CASE(a_rail_that_cannot_open_holds_up_no_other) {
  Options options = onCards(kThreeCards);
  options.rdmaRetryTime = 10 * patience();
  LinkRails rig(options);
  rig.set("mlx5_2:max_qps", "0", "8192");
  rig.set("mlx5_3:port", "down", "up");
  rig.connectByPorts();
  rig.moveAll();
  nic_model::set("mlx5_3:port", "up");
  rig.untilRails(2);
}

BOOST_FIXTURE_TEST_CASE(device_memory_goes_through_the_card_that_is_nearest_on_the_bus, LinkRails) {
  namespace fs = std::filesystem;
  const fs::path sys = variable("SYSFS_PATH", "");
  fs::create_directories(sys / "devices/pci0000:03/0000:aa:00.0");
  fs::create_directories(sys / "bus/pci/devices");
  fs::create_symlink(sys / "devices/pci0000:03/0000:aa:00.0", sys / "bus/pci/devices/0000:aa:00.0");
  FakeDevice device;
  device.place = "0000:AA:00.0";
  const FakeDevice::Memory& memory = device.make(3 * kMiB);
  connectByPorts();
  untilRails(3);
  for (const char* name : {"mlx5_1:dma_buf", "mlx5_2:dma_buf", "mlx5_1:peer_memory", "mlx5_2:peer_memory"})
    set(name, "off", "on");
  fillPattern(memory.view, 1);
  const uint64_t before = near.loop.counters().bytesRdmaReadOnRails;
  BOOST_TEST(succeeded(move({memory.onDevice}, into.bytes(), &device)));
  BOOST_TEST(isPattern(into.bytes(), 3 * kMiB, 1));
  BOOST_TEST(near.loop.counters().bytesRdmaReadOnRails - before == 3 * kMiB);
}

BOOST_FIXTURE_TEST_CASE(a_malformed_frame_about_rails_fails_the_link, LinkRails) {
  connectByPorts();
  const uint8_t openRail200[8] = {3, 200};
  BOOST_REQUIRE(near.link->send(0xffffff7f, std::as_bytes(std::span(openRail200))));
  until([&] { return !far.failure; });
  BOOST_TEST(failed(far.failure, ErrorCode::Protocol, "malformed"));
}

BOOST_FIXTURE_TEST_CASE(a_transfer_survives_a_rail_whose_port_goes_down, ModelCallRails) {
  checkThatATransferSurvives([&] { set("mlx5_2:port", "down", "up"); });
}

BOOST_FIXTURE_TEST_CASE(a_transfer_survives_a_rail_that_falls_silent, ModelCallRails) {
  checkThatATransferSurvives([&] {
    set("mlx5_2:dead", "on", "off");
    nic_model::set("mlx5_2:bytes_per_second", 0);
  });
}

BOOST_FIXTURE_TEST_CASE(a_transfer_survives_a_card_that_is_removed_which_is_used_again_later,
                        ModelCallRails) {
  checkThatATransferSurvives([&] { set("mlx5_2:removed", "on", "off"); });
  nic_model::set("mlx5_2:bytes_per_second", 0);
  nic_model::set("mlx5_2:removed", "off");
  untilRails("3");
}

BOOST_FIXTURE_TEST_CASE(a_cancel_across_rails_leaves_memory_alone_and_the_rails_whole, ModelCallRails) {
  nic_model::set("mlx5_2:bytes_per_second", 8 * kMiB);
  const uint64_t before = server->counters().bytesRdmaReadOnRails;
  readsEnded.clear();
  PendingNote call = offer(from.bytes());
  until([&] { return server->counters().bytesRdmaReadOnRails > before; });
  call.cancel();
  BOOST_TEST(failed(finish(call), ErrorCode::Cancelled));
  until([&] { return !readsEnded.empty(); });
  fillCanary(into.bytes());
  nic_model::set("mlx5_2:bytes_per_second", 0);
  nic_model::settle();
  BOOST_TEST(isCanary(into.bytes()));
  BOOST_TEST(contains(probe.connection()->path, "3 rails"));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

// In the guest, which has no network but its own.
BOOST_AUTO_TEST_SUITE(only_soft_roce)

BOOST_FIXTURE_TEST_CASE(a_transfer_survives_a_device_whose_link_goes_down_which_is_used_again_later,
                        CallRails) {
  const auto run = [](const char* command) { BOOST_REQUIRE(std::system(command) == 0); };
  run("PATH=/usr/sbin:/sbin:$PATH; ip link add v2 type veth peer name v3 && ip address add 198.51.100.1/24 "
      "dev v2 && "
      "ip link set v2 up && ip link set v3 up && rdma link add rxe1 type rxe netdev v2");
  open("rxe0,rxe1", 2 * kMiB);
  untilRails("2");
  checkThatATransferSurvives([&] { run("PATH=/usr/sbin:/sbin:$PATH; ip link set v2 down"); });
  run("PATH=/usr/sbin:/sbin:$PATH; ip link set v2 up");
  untilRails("2");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
