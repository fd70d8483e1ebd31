// What grants cost, counted in the NIC model, and memory that is not the host's.
#include <errand/transport/memory/buffer_pool.h>

#include <conformance/worker_rig.h>

#include "model_rig.h"
#include "sink.h"

namespace errand::test {
namespace {

using nic_model::counter;

constexpr size_t kPageBytes = 16 * kKiB;
constexpr size_t kStepBytes = 16 * kMiB;

Options roomy(Options options = testOptions()) {
  options.maxPinnedBytes = 256 * kMiB;
  return options;
}

bool isMlx5() { return transportUnderTest() != "verbs"; }

struct Pages : Settings, Mover {
  Pages() : Mover(roomy(), roomy()) {}

  /// The keys that it took to move all the pages.
  size_t movePages(uint64_t seed) {
    fillPattern(pool.bytes(), seed);
    const size_t keys = move(pages, into.bytes()).value();
    BOOST_TEST(isGathered(into.bytes(), pages));
    return keys;
  }

  Buffer pool = far.loop.buffers().allocate(2 * 240 * kPageBytes).value();
  std::vector<Bytes> pages = scatteredPages(pool.bytes(), kPageBytes);
  Buffer into = near.loop.buffers().allocate(240 * kPageBytes).value();
};

struct OnDevice : Settings, Mover {
  Status moveBetweenDevices(uint64_t seed) {
    fillPattern(from.view, seed);
    Status status = move(scatteredPages(from.onDevice, 64 * kKiB), to.onDevice, &device, &device).status();
    BOOST_TEST((!status || isGathered(to.view, scatteredPages(from.view, 64 * kKiB))));
    return status;
  }

  FakeDevice device;
  FakeDevice::Memory& from = device.make(kMiB);
  FakeDevice::Memory& to = device.make(kMiB / 2);
};

struct Stalled : Settings, Sink {
  /// Offers until the link is full. The last call has its key, but has not left.
  PendingNote offerUntilOneStays() {
    open();
    registration = client->registerMemory(from).value();
    destination = into;
    set("hold", "on", "off");
    for (;;) {
      const Counters before = client->counters();
      PendingNote call = offer(from);
      until([&] { return client->counters().rdmaBinds > before.rdmaBinds; });
      if (client->counters().rendezvousMessages == before.rendezvousMessages) return call;
      earlier.push_back(std::move(call));
    }
  }

  std::vector<std::byte> from = pattern(64 * kKiB, 1);
  std::vector<std::byte> into = canary(64 * kKiB);
  std::optional<Registration> registration;
  std::vector<PendingNote> earlier;
};

struct Regions : WorkerRig {
  Regions() { senderOptions = receiverOptions = roomy(); }

  void writesAndReadsBack(const Endpoint& endpoint, const MemoryKey& key, uint64_t offset, uint64_t seed) {
    fillPattern(local, seed);
    BOOST_TEST(succeeded(finish(endpoint.put(key, offset, Bytes(local)))));
    fillCanary(local);
    BOOST_TEST(succeeded(finish(endpoint.get(key, offset, MutableBytes(local)))));
    BOOST_TEST(isPattern(local, local.size(), seed));
  }

  std::vector<std::byte> local = std::vector<std::byte>(1000);
};

BOOST_AUTO_TEST_SUITE(only_nic)
BOOST_AUTO_TEST_SUITE(grants)

BOOST_FIXTURE_TEST_CASE(scattered_pages_cost_no_command_and_no_copy, Pages) {
  connect();
  movePages(1);
  const Gain commands("commands"), binds("binds"), invalidations("invalidations");
  const size_t keys = movePages(2);
  BOOST_TEST(keys == (isMlx5() ? 1 : pages.size()));
  BOOST_TEST(commands() == 0U);
  BOOST_TEST(binds() == keys);
  BOOST_TEST(invalidations() == keys);
  BOOST_TEST(near.loop.counters().bytesStaged == 0U);
}

BOOST_FIXTURE_TEST_CASE(without_devx_a_window_covers_four_pages_on_mlx5, Pages) {
  set("devx", "off", "on");
  connect();
  BOOST_TEST(movePages(1) == pages.size() / (isMlx5() ? 4 : 1));
}

BOOST_FIXTURE_TEST_CASE(without_windows_each_grant_is_registered_and_small_pages_are_left_to_copying, Pages) {
  set("windows", "off", "on");
  connect();
  BOOST_TEST(far.link->limits().rendezvousBytes == 256 * kKiB);
  BOOST_TEST(offer(pages).regions.empty());
  pages = {pool.bytes().first(into.bytes().size())};
  movePages(1);
  const Gain registrations("registrations"), regions("regions");
  movePages(2);
  BOOST_TEST(registrations() == 1U);
  BOOST_TEST(regions() == 0U);
}

BOOST_FIXTURE_TEST_CASE(a_key_is_not_sent_before_it_works, Pages) {
  connect();
  // On mlx5 the first key is waited for anyway.
  (void)offer({pages[0]});
  const uint64_t farContext = nic_model::lastContext();
  nic_model::set("delay_us", 20'000, farContext);
  const auto grant = exposeToRead(*far.link, pages[0]);
  far.loop.flush();
  nic_model::settle();
  nic_model::set("delay_us", 0, farContext);
  BOOST_TEST(succeeded(read(grant->key, 0, into.bytes().first(kPageBytes))));
}

BOOST_FIXTURE_TEST_CASE(an_mlx5_card_that_refuses_its_first_key_loses_nothing_and_is_not_asked_again, Pages) {
  if (!isMlx5()) return;
  connect();
  nic_model::set("fail_bind", 1, nic_model::lastContext());
  pages = {pool.bytes().first(into.bytes().size())};
  movePages(1);
  const Gain binds("binds");
  movePages(2);
  BOOST_TEST(binds() == 0U);
}

BOOST_FIXTURE_TEST_CASE(a_large_range_is_pinned_in_steps_as_it_is_used, Pages) {
  connect();
  const detail::Mapping memory = detail::Mapping::anonymous(8 * kStepBytes).value();
  const MutableBytes all(memory.data(), memory.size());
  const Registration registration = far.loop.buffers().registerRegion(all).value();
  const Gain pinned("pinned_bytes");
  std::vector<detail::RemoteRegion> regions;
  const Bytes whole = all;
  const auto grant = far.link->remoteReads()->expose({{&whole, 1}, nullptr, nullptr, 240}, regions);
  BOOST_TEST(pinned() == kStepBytes);

  pages = {all.subspan(kStepBytes - 5, into.bytes().size())};
  fillPattern(all.subspan(kStepBytes - 5, into.bytes().size()), 1);
  BOOST_TEST(succeeded(move(pages, into.bytes())));
  BOOST_TEST(isGathered(into.bytes(), pages));
  BOOST_TEST(pinned() < 3 * kStepBytes);
}

BOOST_FIXTURE_TEST_CASE(calls_from_buffers_and_registered_memory_cost_no_command, Sink) {
  open();
  const Buffer buffer = client->allocate(64 * kKiB).value();
  const Buffer into = server->allocate(64 * kKiB).value();
  std::vector<std::byte> own(64 * kKiB);
  const Registration registration = client->registerMemory(own).value();
  const auto moveBoth = [&] {
    for (const MutableBytes from : {buffer.bytes(), MutableBytes(own)}) BOOST_TEST(moves(from, into.bytes()));
    untilAtRest();
  };
  moveBoth();
  const Gain commands("commands");
  for (int i = 0; i < 5; ++i) moveBoth();
  BOOST_TEST(commands() == 0U);
  BOOST_TEST(server->counters().bytesRdmaRead == 12 * own.size());
}

BOOST_FIXTURE_TEST_CASE(cancelling_a_call_that_never_left_spares_the_connection, Stalled) {
  PendingNote call = offerUntilOneStays();
  call.cancel();
  nic_model::set("hold", "off");
  BOOST_TEST(failed(finish(call), ErrorCode::Cancelled));
  for (PendingNote& other : earlier) BOOST_TEST(succeeded(finish(other)));
  BOOST_TEST(readsStarted == earlier.size());
}

BOOST_FIXTURE_TEST_CASE(a_call_that_never_left_ends_though_its_link_fails_while_its_key_is_revoked, Stalled) {
  PendingNote call = offerUntilOneStays();
  call.cancel();
  nic_model::set("removed", "on", nic_model::lastContext() - 1);
  nic_model::set("hold", "off");
  BOOST_TEST(failed(finish(call), ErrorCode::Cancelled));
  for (PendingNote& other : earlier) BOOST_TEST(failed(finish(other), ErrorCode::Disconnected));
}

BOOST_FIXTURE_TEST_CASE(a_region_is_pinned_once_for_all_peers_and_operations_span_its_steps, Regions) {
  start();
  std::vector<Endpoint> peers{out};
  for (int i = 0; i < 3; ++i) peers.push_back(connect(*sender).first);
  std::vector<std::byte> memory(2 * kStepBytes + kMiB);
  const MutableBytes odd = MutableBytes(memory).subspan(3);
  const Gain pinned("pinned_bytes"), relaxed("relaxed_remote_changes");
  ExposedMemory region = receiver->expose(odd, {.read = true, .write = true}).value();
  for (size_t i = 0; i < peers.size(); ++i) {
    const uint64_t offset = (1 + i % 2) * kStepBytes - 500;
    writesAndReadsBack(peers[i], region.key(), offset, i);
    BOOST_TEST(isPattern(odd.subspan(offset, local.size()), local.size(), i));
  }
  BOOST_TEST(sender->counters().remoteOpsByMessage == 0U);
  BOOST_TEST(pinned() < memory.size() + kMiB);
  BOOST_TEST(relaxed() == 0U);
  BOOST_TEST(succeeded(finish(region.revoke())));
  BOOST_TEST(pinned() < kMiB);
}

BOOST_FIXTURE_TEST_CASE(regions_within_a_buffer_come_and_go_with_no_command, Regions) {
  start();
  const Buffer buffer = receiver->allocate(kMiB).value();
  const auto lend = [&](size_t offset) {
    ExposedMemory region =
        receiver->expose(buffer.bytes().subspan(offset, 4096), {.read = true, .write = true}).value();
    writesAndReadsBack(out, region.key(), 8, offset);
    BOOST_TEST(succeeded(finish(region.revoke())));
  };
  lend(0);
  const Gain commands("commands");
  for (size_t i = 1; i < 5; ++i) lend(i * 5000);
  BOOST_TEST(commands() == 0U);
  BOOST_TEST(sender->counters().remoteOpsNative == 10U);
}

BOOST_AUTO_TEST_CASE(relaxed_ordering_is_asked_for_unless_it_is_switched_off) {
  for (const bool on : {true, false}) {
    Options options = testOptions();
    options.rdmaRelaxedOrdering = on;
    const Gain regions("regions"), relaxed("relaxed_regions");
    options.mlx5DeviceMemoryBytes = 0;
    LinkRig rig(options, options);
    rig.connect();
    const std::vector<std::byte> memory(kMiB);
    const auto grant = exposeToRead(*rig.far.link, memory);
    BOOST_TEST(relaxed() == (on ? regions() : 0));
  }
}

BOOST_FIXTURE_TEST_CASE(an_allocation_is_registered_once_by_dma_buf_and_dropped_once_it_is_freed, OnDevice) {
  connect();
  const Gain dmaBufs("dma_buf_registrations");
  BOOST_TEST(succeeded(moveBetweenDevices(1)));
  const Gain commands("commands");
  BOOST_TEST(succeeded(moveBetweenDevices(2)));
  BOOST_TEST(commands() == 0U);
  // However small.
  BOOST_TEST(succeeded(move({from.onDevice.subspan(5, 3)}, to.onDevice.first(3), &device, &device)));
  BOOST_TEST(isGathered(to.view.first(3), {from.view.subspan(5, 3)}));
  BOOST_TEST(dmaBufs() == 2U);

  const uint64_t regions = counter("regions");
  device.free(from);
  until([&] { return counter("regions") == regions - 1; });
}

BOOST_FIXTURE_TEST_CASE(without_dma_buf_an_allocation_is_registered_as_peer_memory, OnDevice) {
  set("dma_buf", "off", "on");
  connect();
  const Gain registrations("peer_memory_registrations");
  for (const uint64_t seed : {1, 2}) BOOST_TEST(succeeded(moveBetweenDevices(seed)));
  BOOST_TEST(registrations() == 2U);
}

BOOST_FIXTURE_TEST_CASE(without_windows_device_memory_still_moves_directly, OnDevice) {
  set("windows", "off", "on");
  connect();
  BOOST_TEST(succeeded(moveBetweenDevices(1)));
}

BOOST_FIXTURE_TEST_CASE(device_memory_that_cannot_be_registered_is_refused_with_the_reason, OnDevice) {
  set("dma_buf", "off", "on");
  set("peer_memory", "off", "on");
  connect();
  BOOST_TEST(offer({from.onDevice}, &device).regions.empty());
  BOOST_TEST(failed(move({from.view.first(to.view.size())}, to.onDevice, nullptr, &device),
                    ErrorCode::Unimplemented));
  BOOST_TEST(contains(near.link->remark(), "cannot reach the device's memory"));
  BOOST_TEST(succeeded(move({from.view.first(to.view.size())}, to.view)));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
