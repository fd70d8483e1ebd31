// Remote memory: puts, gets, atomics, order, errors and revocation.
#include "worker_rig.h"

namespace errand::test {
namespace {

constexpr ExposeOptions kEverything = {.read = true, .write = true, .atomics = true, .nativeAtomics = true};
constexpr Atomic kIncrement = {Atomic::Add, 1};

bool linkIsNative() { return transportUnderTest() == "verbs" || transportUnderTest().starts_with("mlx5"); }

template <class T>
MutableBytes bytesIn(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

/// `receiver` owns the regions.
struct MemoryRig : WorkerRig {
  void teardown() {
    for (ExposedMemory& region : regions) BOOST_TEST(succeeded(finish(region.revoke())));
    WorkerRig::teardown();
  }

  MemoryKey expose(MutableBytes bytes, const ExposeOptions& options = kEverything) {
    regions.push_back(receiver->expose(bytes, options).value());
    return MemoryKey::unpack(regions.back().key().pack()).value();
  }
  /// Also gets the grant, where there are any.
  void requireUsable(const MemoryKey& key) {
    uint64_t word = 0;
    BOOST_REQUIRE(succeeded(finish(out.get(key, 0, bytesIn(word)))));
  }

  ByteList memory = canary(4 * kMiB);
  std::array<uint64_t, 4> words = {};
  std::vector<ExposedMemory> regions;
};

struct MemoryPair : MemoryRig {
  void setup() { start(); }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(remote_memory, MemoryPair)

BOOST_AUTO_TEST_CASE(every_size_is_put_and_got_exactly_and_by_the_link_where_it_can) {
  const MemoryKey key = expose(memory);
  BOOST_TEST(key.size() == memory.size());
  uint64_t totalBytes = 0;
  for (const size_t size : kSizes) {
    fillCanary(memory);
    const ByteList from = pattern(size, size);
    ByteList into(size);
    BOOST_TEST(succeeded(finish(out.put(key, 64, from))));
    BOOST_TEST(isPattern(Bytes(memory).subspan(64, size), size, size));
    BOOST_TEST(isCanary(Bytes(memory).first(64)));
    BOOST_TEST(isCanary(Bytes(memory).subspan(64 + size)));
    BOOST_TEST(succeeded(finish(out.get(key, 64, into))));
    BOOST_TEST(isPattern(into, size, size));
    totalBytes += size;
  }
  // Those of no bytes are always messages.
  const uint64_t byMessage = linkIsNative() ? 2 : 2 * std::size(kSizes);
  BOOST_TEST(sender->counters().remoteOpsByMessage == byMessage);
  BOOST_TEST(receiver->counters().remoteOpsServed == byMessage);
  BOOST_TEST(sender->counters().remoteOpsNative == 2 * std::size(kSizes) - byMessage);
  BOOST_TEST(sender->counters().bytesRdmaWritten == (linkIsNative() ? totalBytes : 0));
  BOOST_TEST(sender->gauges().grantsHeld == (linkIsNative() ? 1U : 0U));
  BOOST_TEST(receiver->gauges().grantsGiven == sender->gauges().grantsHeld);
  BOOST_TEST((sender->counters().rendezvousMessages > 0) == !linkIsNative());
  BOOST_TEST((receiver->counters().rendezvousMessages > 0) == !linkIsNative());
}

BOOST_AUTO_TEST_CASE(scatter_lists_work_on_an_endpoint_that_is_still_connecting) {
  const MemoryKey key = expose(memory);
  const ByteList from = pattern(300'000, 1);
  ByteList into(from.size());
  const Bytes sources[] = {Bytes(from).first(7), Bytes(from).subspan(7)};
  const MutableBytes places[] = {MutableBytes(into).first(200'001), MutableBytes(into).subspan(200'001)};
  const Endpoint fresh = sender->connect(address);
  auto put = fresh.put(key, 5, sources);
  fresh.fence();
  BOOST_TEST(succeeded(finish(fresh.get(key, 5, places))));
  BOOST_TEST(succeeded(put.result()));
  BOOST_TEST(isPattern(into, into.size(), 1));
}

BOOST_AUTO_TEST_CASE(every_atomic_works_at_both_widths_fetching_or_not) {
  constexpr uint64_t kOld = 0xf0f0'1234'ffff'fff0, kOperand = 0x0ff0'0001'0000'ff11;
  const std::pair<Atomic, uint64_t> cases[] = {{{Atomic::Add, kOperand}, kOld + kOperand},
                                               {{Atomic::And, kOperand}, kOld & kOperand},
                                               {{Atomic::Or, kOperand}, kOld | kOperand},
                                               {{Atomic::Xor, kOperand}, kOld ^ kOperand},
                                               {{Atomic::Swap, kOperand}, kOperand},
                                               {{Atomic::CompareSwap, kOperand, kOld}, kOperand},
                                               {{Atomic::CompareSwap, kOperand, kOld + 1}, kOld}};
  for (auto [update, result] : cases) {
    for (const uint64_t mask : {uint64_t{UINT32_MAX}, UINT64_MAX}) {
      update.widthBytes = mask == UINT32_MAX ? 4 : 8;
      words = {kOld, kOld, kOld, kOld};
      const MemoryKey key = expose(bytesIn(words));
      BOOST_TEST(finish(out.fetchAtomic(key, 8, update)).value() == (kOld & mask));
      BOOST_TEST(succeeded(finish(out.atomic(key, 16, update))));
      const uint64_t updated = (result & mask) | (kOld & ~mask);
      BOOST_TEST((words == std::array{kOld, updated, updated, kOld}));
    }
  }
  // Every NIC has the 64-bit add and compare-swap.
  BOOST_TEST((sender->counters().rdmaAtomics >= 6) == linkIsNative());
}

BOOST_AUTO_TEST_CASE(atomics_stay_off_the_nic_unless_the_region_allows_it) {
  const MemoryKey key = expose(bytesIn(words), {.atomics = true});
  BOOST_TEST(succeeded(finish(out.atomic(key, 0, kIncrement))));
  BOOST_TEST(words[0] == 1U);
  BOOST_TEST(sender->counters().rdmaAtomics == 0U);
}

BOOST_AUTO_TEST_CASE(the_cpu_takes_over_atomics_only_once_no_nic_can_do_one) {
  const MemoryKey key = expose(bytesIn(words));
  BOOST_TEST(finish(out.fetchAtomic(key, 0, kIncrement)).value() == 0U);
  pause(*sender);
  const Endpoint self = receiver->connectToSelf();
  auto own = self.fetchAtomic(key, 0, kIncrement);
  until([&] { return receiver->counters().remoteOpsServed == (linkIsNative() ? 1 : 2); });
  BOOST_TEST(words[0] == (linkIsNative() ? 1U : 2U));
  resume(*sender);
  BOOST_TEST(finish(own).value() == 1U);
  BOOST_TEST(finish(out.fetchAtomic(key, 0, kIncrement)).value() == 2U);
  BOOST_TEST(sender->counters().rdmaAtomics == (linkIsNative() ? 1U : 0U));
}

BOOST_AUTO_TEST_CASE(increments_from_several_peers_and_paths_each_see_a_different_value) {
  constexpr size_t kEach = 400;
  const MemoryKey key = expose(bytesIn(words));
  const Endpoint endpoints[] = {out, connect(addWorker()).first, receiver->connectToSelf()};
  std::vector<Future<uint64_t>> futures;
  for (const Endpoint& endpoint : endpoints) {
    const uint64_t before = futures.size();
    for (size_t i = 0; i < kEach; ++i) futures.push_back(endpoint.fetchAtomic(key, 0, kIncrement));
    until([&] { return futures[before].ready(); });
  }
  std::vector<int> seen(futures.size());
  for (auto& future : futures) ++seen.at(finish(future).value());
  BOOST_TEST(seen == std::vector<int>(futures.size(), 1));
  BOOST_TEST(words[0] == futures.size());
}

BOOST_AUTO_TEST_CASE(a_fence_orders_small_operations_after_large_ones_and_a_flush_awaits_all) {
  const MemoryKey key = expose(memory);
  const ByteList large = pattern(2 * kMiB, 1), small = pattern(64, 2);
  ByteList between(large.size());
  auto first = out.put(key, 0, large);
  out.fence();
  auto second = out.get(key, 0, between);
  out.fence();
  auto third = out.put(key, large.size() - 64, small);
  BOOST_TEST(succeeded(finish(out.flush())));
  for (Future<>* future : {&first, &second, &third}) BOOST_TEST(succeeded(future->result()));
  BOOST_TEST(isPattern(between, large.size(), 1));
  BOOST_TEST(isPattern(Bytes(memory).subspan(large.size() - 64, 64), 64, 2));
  BOOST_TEST(out.flush().ready());
}

BOOST_AUTO_TEST_CASE(a_bad_operation_fails_alone_and_changes_nothing) {
  const MemoryKey key = expose(MutableBytes(memory).subspan(4, 4096));
  const MemoryKey readable = expose(memory, {.read = true}), writable = expose(memory, {.write = true});
  const MemoryKey foreign = addWorker().expose(bytesIn(words), kEverything).value().key();
  requireUsable(key);
  ByteList data = pattern(64, 1);
  const ByteList large = pattern(kMiB, 1);
  const auto refused = [&](Future<> future, ErrorCode code, std::string_view text) {
    return failed(finish(future), code, Delivery::NotDelivered, text);
  };
  BOOST_TEST(refused(out.put(key, 4033, data), ErrorCode::InvalidArgument, "outside"));
  BOOST_TEST(refused(out.put(key, 0, large), ErrorCode::InvalidArgument, "outside"));
  BOOST_TEST(refused(out.get(key, UINT64_MAX - 8, data), ErrorCode::InvalidArgument, "outside"));
  BOOST_TEST(refused(out.atomic(key, 4092, kIncrement), ErrorCode::InvalidArgument, "outside"));
  BOOST_TEST(refused(out.atomic(key, 0, kIncrement), ErrorCode::InvalidArgument, "aligned"));
  BOOST_TEST(refused(out.atomic(key, 2, {.widthBytes = 4}), ErrorCode::InvalidArgument, "aligned"));
  BOOST_TEST(refused(out.atomic(key, 4, {.widthBytes = 0}), ErrorCode::InvalidArgument, "width"));
  BOOST_TEST(refused(out.put(readable, 0, data), ErrorCode::PermissionDenied, "without write"));
  BOOST_TEST(refused(out.get(writable, 0, data), ErrorCode::PermissionDenied, "without read"));
  BOOST_TEST(refused(out.atomic(writable, 0, kIncrement), ErrorCode::PermissionDenied, "without atomics"));
  // The first has the id of a real region, and another secret.
  BOOST_TEST(refused(out.put(foreign, 0, data), ErrorCode::Stale, "no region"));
  BOOST_TEST(refused(out.put(MemoryKey(), 0, data), ErrorCode::Stale, "no region"));
  BOOST_TEST(isCanary(memory));
  BOOST_TEST(isPattern(data, 64, 1));
  BOOST_TEST(succeeded(finish(out.atomic(key, 4, kIncrement))));
  BOOST_TEST(sender->counters().rdmaAtomics == (linkIsNative() ? 1U : 0U));
}

BOOST_AUTO_TEST_CASE(a_damaged_key_does_not_unpack) {
  const std::vector<std::byte> packed = expose(memory).pack();
  for (size_t at = 0; at < packed.size(); ++at) {
    std::vector<std::byte> damaged = packed;
    damaged[at] ^= std::byte{0x10};
    BOOST_TEST(failed(MemoryKey::unpack(damaged),
                      at / 4 == 1 ? ErrorCode::Unimplemented : ErrorCode::InvalidArgument));
    BOOST_TEST(failed(MemoryKey::unpack(Bytes(packed).first(at)), ErrorCode::InvalidArgument));
  }
}

BOOST_AUTO_TEST_CASE(revoking_amid_traffic_ends_all_access_and_spares_the_connection) {
  const MemoryKey key = expose(memory);
  const ByteList from = pattern(kMiB, 1);
  std::vector<Future<>> puts;
  for (size_t i = 0; i < 12; ++i) puts.push_back(out.put(key, i % 4 * kMiB, from));
  until([&] { return puts[0].ready(); });
  BOOST_TEST(succeeded(finish(regions[0].revoke())));
  fillCanary(memory);
  for (Future<>& put : puts) {
    const Status status = finish(put);
    BOOST_TEST((status || status.error().code() == ErrorCode::Stale));
  }
  BOOST_TEST(failed(finish(out.put(key, 0, from)), ErrorCode::Stale, Delivery::NotDelivered));
  BOOST_TEST(isCanary(memory));
  BOOST_TEST(succeeded(out.status()));
}

BOOST_AUTO_TEST_CASE(dropping_the_handle_revokes_at_once) {
  const MemoryKey key = expose(memory);
  requireUsable(key);
  regions.clear();
  BOOST_TEST(receiver->gauges().grantsGiven == 0U);
  until([&] { return sender->gauges().grantsHeld == 0; });
  BOOST_TEST(failed(finish(out.atomic(key, 0, kIncrement)), ErrorCode::Stale));
  BOOST_TEST(isCanary(memory));
  BOOST_TEST(succeeded(out.status()));
}

BOOST_FIXTURE_TEST_CASE(an_empty_get_whose_reply_waits_for_credit_outlasts_the_region, MemoryRig) {
  senderOptions.creditBytes = 256 * kKiB;
  start();
  const MemoryKey key = expose(memory);
  requireUsable(key);
  ByteList into(200 * 4 * kKiB);
  std::vector<Future<>> gets;
  for (size_t at = 0; at < into.size(); at += 4 * kKiB)
    gets.push_back(out.get(key, at, MutableBytes(into).subspan(at, 4 * kKiB)));
  Future<> empty = out.get(key, 0, MutableBytes());
  until([&] { return receiver->counters().remoteOpsServed + sender->counters().remoteOpsNative == 202; });
  regions.clear();
  const Status status = finish(empty);
  BOOST_TEST((linkIsNative() || succeeded(status)));
  for (Future<>& get : gets) (void)finish(get);
}

BOOST_FIXTURE_TEST_CASE(a_key_that_waited_for_credit_is_not_used_once_its_region_has_gone, MemoryRig) {
  senderOptions.maxKeptBytes = 64 * kKiB;
  senderOptions.creditBytes = 256 * kKiB;
  start();
  constexpr size_t kMoreThanTheCredit = 120;
  ByteList data(4000);
  const auto flood = [&] {
    for (size_t i = 0; i < kMoreThanTheCredit; ++i) in.sendTag(0, data, {.copy = true}).result().value();
  };
  flood();
  ExposedMemory region = receiver->expose(memory, kEverything).value();
  Future<> get = out.get(region.key(), 0, bytesIn(words));
  until([&] { return receiver->gauges().openRemoteOps == 1; });
  // These come between the answer and the recall.
  flood();
  region = {};
  for (size_t i = 0; i < 2 * kMoreThanTheCredit; ++i) {
    BOOST_REQUIRE(succeeded(finish(sender->receiveTag({.mask = 0}, data))));
  }
  BOOST_TEST(failed(finish(get), ErrorCode::Stale));
}

BOOST_AUTO_TEST_CASE(dropping_the_handle_amid_transfers_leaves_the_memory_alone) {
  const MemoryKey key = expose(memory);
  requireUsable(key);
  const ByteList from = pattern(2 * kMiB, 1);
  ByteList into(2 * kMiB);
  const ByteList original(memory.begin() + 2 * kMiB, memory.end());
  auto put = out.put(key, 0, from);
  auto get = out.get(key, 2 * kMiB, into);
  until([&] { return receiver->counters().remoteOpsServed == 3 || sender->counters().remoteOpsNative == 3; });
  regions.clear();
  fillPattern(memory, 7);
  (void)finish(put);
  if (const Status status = finish(get)) {
    BOOST_TEST((into == original));
  } else if (!linkIsNative()) {
    BOOST_TEST(failed(status, ErrorCode::Stale));
  }
  BOOST_TEST(isPattern(memory, memory.size(), 7));
}

BOOST_FIXTURE_TEST_CASE(a_peer_that_does_not_answer_delays_revoking_for_the_grace_time_only, MemoryRig) {
  receiverOptions.graceTime = 20ms;
  start();
  const MemoryKey key = expose(memory);
  requireUsable(key);
  pause(*sender);
  auto revoked = regions[0].revoke();
  BOOST_TEST(revoked.ready() == !linkIsNative());
  BOOST_TEST(succeeded(finish(revoked)));
  resume(*sender);
  until([&] { return sender->gauges().grantsHeld == 0; });
  BOOST_TEST(failed(finish(out.atomic(key, 0, kIncrement)), ErrorCode::Stale));
  BOOST_TEST(succeeded(out.status()));
}

BOOST_AUTO_TEST_CASE(a_cancelled_get_leaves_its_destination_alone_and_the_connection_usable) {
  const MemoryKey key = expose(memory);
  fillPattern(memory, 1);
  requireUsable(key);
  ByteList into(memory.size());
  auto get = out.get(key, 0, into);
  const Counters& counters = sender->counters();
  const uint64_t started = counters.remoteOpsNative + counters.remoteOpsByMessage;
  until([&] { return counters.remoteOpsNative + counters.remoteOpsByMessage > started; });
  get.cancel();
  // A NIC works by itself, and may have finished first.
  const Status outcome = finish(get);
  if (outcome && linkIsNative()) {
    BOOST_TEST(isPattern(into, memory.size(), 1));
  } else {
    BOOST_TEST(failed(outcome, ErrorCode::Cancelled));
  }
  fillCanary(into);
  BOOST_TEST(succeeded(finish(out.flush())));
  requireUsable(key);
  BOOST_TEST(isCanary(into));
}

BOOST_AUTO_TEST_CASE(closing_lets_operations_finish) {
  const MemoryKey key = expose(bytesIn(words));
  for (int i = 0; i < 5; ++i) {
    out.atomic(key, 0, kIncrement).then([](const Status& status) { BOOST_TEST(succeeded(status)); });
    out.fence();
  }
  BOOST_TEST(succeeded(finish(out.close())));
  BOOST_TEST(words[0] == 5U);
  BOOST_TEST(failed(out.atomic(key, 0, kIncrement).result(), ErrorCode::Disconnected));
}

BOOST_AUTO_TEST_CASE(every_operation_ends_once_when_the_owner_goes) {
  const MemoryKey key = expose(memory);
  requireUsable(key);
  const MemoryKey unused = expose(bytesIn(words));
  pause(*receiver);
  const ByteList from = pattern(kMiB, 1);
  int endings = 0;
  const auto count = [&](const Status& status) {
    BOOST_TEST(failed(status, ErrorCode::Disconnected));
    ++endings;
  };
  out.atomic(unused, 0, kIncrement).then(count);
  out.put(key, 0, from).then(count);
  out.fence();
  out.put(key, 0, from).then(count);
  out.flush().then(count);
  sender->progress();
  destroy(*receiver);
  until([&] { return endings >= 4; });
  BOOST_TEST(endings == 4);
}

BOOST_FIXTURE_TEST_CASE(limits_fail_one_operation_by_name, MemoryRig) {
  receiverOptions.maxExposedRegions = 1;
  receiverOptions.maxBulkBytes = kMiB;
  senderOptions.maxQueuedCalls = 2;
  start();
  BOOST_TEST(failed(receiver->expose(memory, {}), ErrorCode::InvalidArgument));
  const MemoryKey key = expose(memory);
  BOOST_TEST(failed(receiver->expose(memory, kEverything), ErrorCode::Overloaded, "maxExposedRegions"));
  const ByteList from(kMiB + 1);
  BOOST_TEST(failed(finish(out.put(key, 0, from)), ErrorCode::TooLarge, "maxBulkBytes"));
  auto first = out.atomic(key, 0, kIncrement), second = out.atomic(key, 0, kIncrement);
  BOOST_TEST(failed(out.atomic(key, 0, kIncrement).result(), ErrorCode::Overloaded, "maxQueuedCalls"));
  BOOST_TEST(succeeded(finish(first)));
  BOOST_TEST(succeeded(finish(second)));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
