// Extended atomics and device memory, on either mlx5 transport.
#include <conformance/worker_rig.h>

#include "star.h"

namespace errand::test {
namespace {

uint64_t afterUpdate(uint64_t word, const Atomic& update) {
  const uint64_t mask = update.widthBytes == 8 ? UINT64_MAX : UINT32_MAX;
  const uint64_t results[] = {
      word + update.operand, word & update.operand, word | update.operand,
      word ^ update.operand, update.operand,        word == (update.expected & mask) ? update.operand : word};
  return results[update.operation] & mask;
}

struct Offloads : WorkerRig {
  /// Every update at both widths, with carries and unequal halves. Gives how many the device did as masked.
  uint64_t checkEveryUpdate() {
    constexpr uint64_t kBeside = 0x5a5a5a5a00000000;
    uint64_t word = 0;
    ExposedMemory region =
        receiver
            ->expose(std::as_writable_bytes(std::span(&word, 1)), {.atomics = true, .nativeAtomics = true})
            .value();
    finish(out.fetchAtomic(region.key(), 0, {})).value();
    const uint64_t before = nic_model::counter("masked_atomics");
    for (const uint8_t width : {4, 8}) {
      const uint64_t first = width == 8 ? 0x81234567f9abcdef : 0xf9abcdef;
      const uint64_t beside = width == 8 ? 0 : kBeside;
      for (int operation = Atomic::Add; operation <= Atomic::CompareSwap; ++operation) {
        for (const uint64_t expected : {first, first ^ 0x100}) {
          const Atomic update{static_cast<Atomic::Operation>(operation), 0x0ff0f00f8e1e33c5, expected, width};
          word = beside | first;
          BOOST_TEST_CONTEXT("operation " << operation << " on " << int{width} << " bytes") {
            BOOST_TEST(finish(out.fetchAtomic(region.key(), 0, update)).value() == first);
            BOOST_TEST(word == (beside | afterUpdate(first, update)));
          }
        }
      }
    }
    BOOST_TEST(succeeded(finish(region.revoke())));
    BOOST_TEST(sender->counters().mlx5MaskedAtomics == nic_model::counter("masked_atomics") - before);
    return sender->counters().mlx5MaskedAtomics;
  }

  /// Each has a packet of its own. Gives how many left from device memory.
  uint64_t sendEach(size_t count, size_t sizeBytes) {
    size_t intact = 0;
    receiver->onMessage(1, [&](Message& message) {
      message.view(
          [&](const Result<Bytes>& bytes) { intact += isPattern(*bytes, sizeBytes, intact) ? 1 : 0; });
    });
    const uint64_t before = sender->counters().mlx5DeviceMemorySends;
    nic_model::set("hold", "on");
    for (size_t i = 0; i < count; ++i) {
      const ByteList payload = pattern(sizeBytes, i);
      out.send(1, {}, payload, {.copy = true}).result().value();
      sender->progress();
    }
    nic_model::set("hold", "off");
    settle();
    BOOST_TEST(intact == count);
    return sender->counters().mlx5DeviceMemorySends - before;
  }

  std::string description() const {
    for (const TransportInfo& transport : sender->transports()) {
      if (transport.name == transportUnderTest()) return transport.detail;
    }
    return "";
  }
};

}  // namespace

BOOST_AUTO_TEST_SUITE(only_mlx5)
BOOST_FIXTURE_TEST_SUITE(offloads, Offloads)

// All but the add and the compare-swap of eight bytes, twice each.
constexpr uint64_t kMaskedUpdates = 20;

BOOST_AUTO_TEST_CASE(every_atomic_is_done_by_the_device) {
  start();
  BOOST_TEST(checkEveryUpdate() == kMaskedUpdates);
  BOOST_TEST(contains(description(), "has extended atomics, 128.0 KiB of device memory"));
}

BOOST_AUTO_TEST_CASE(replies_are_read_in_the_byte_order_that_the_device_reports) {
  const ModelSetting order("atomic_reply", "big", "host");
  start();
  BOOST_TEST(checkEveryUpdate() == kMaskedUpdates);
}

BOOST_AUTO_TEST_CASE(without_masked_atomics_the_results_are_the_same) {
  const ModelSetting absent("masked_atomics", "off", "on");
  start();
  BOOST_TEST(checkEveryUpdate() == 0U);
  BOOST_TEST(contains(description(), "has no extended atomics"));
}

BOOST_AUTO_TEST_CASE(a_device_that_may_not_be_asked_is_given_no_masked_atomics) {
  const ModelSetting absent("devx", "off", "on");
  start();
  BOOST_TEST(checkEveryUpdate() == 0U);
}

BOOST_AUTO_TEST_CASE(packets_too_large_to_inline_leave_from_device_memory_while_there_is_some) {
  const uint64_t held = nic_model::counter("device_memory_bytes");
  start();
  BOOST_TEST(sendEach(1, 64) == 0U);
  BOOST_TEST(sendEach(1, 4000) == 0U);
  const uint64_t before = nic_model::counter("device_memory_sends");
  uint64_t sends = 0;
  for (const size_t sizeBytes : {301, 1000, 2001, 555, 1999, 1024}) sends += sendEach(1, sizeBytes);
  BOOST_TEST(sends == 6U);
  BOOST_TEST(nic_model::counter("device_memory_sends") - before == sends);
  const uint64_t ofMany = sendEach(40, 1500);
  BOOST_TEST((ofMany > 0 && ofMany < 40), ofMany << " of 40");
  for (Worker* worker : {sender, receiver}) destroy(*worker);
  out = in = {};
  BOOST_TEST(nic_model::counter("device_memory_bytes") == held);
}

BOOST_AUTO_TEST_CASE(a_device_with_no_memory_of_its_own_sends_all_the_same) {
  const ModelSetting absent("device_memory_bytes", "0", "131072");
  start();
  BOOST_TEST(sendEach(3, 1000) == 0U);
  BOOST_TEST(contains(description(), "no device memory"));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
