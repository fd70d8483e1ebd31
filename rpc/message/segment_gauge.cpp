#include <errand/rpc/message/segment_gauge.h>

#include <errand/rpc/message/rewind.h>

#include <capnp/orphan.h>

#include <array>
#include <atomic>

namespace errand::detail {
namespace {

constexpr size_t kNotKnown = SIZE_MAX;

using BuilderWords = std::array<uint64_t, sizeof(capnp::MessageBuilder) / sizeof(uint64_t)>;

BuilderWords wordsOfBuilder(const capnp::MessageBuilder& builder) {
  return ByteReader(bytesOf(builder)).read<BuilderWords>();
}

/// Finds a word that a second segment changes from zero, in whichever way that comes.
size_t findSecondSegmentWord() {
  capnp::MallocMessageBuilder grown(1), lent(1);
  grown.getRoot<capnp::AnyPointer>();
  lent.getRoot<capnp::AnyPointer>();
  const BuilderWords before = wordsOfBuilder(lent);
  alignas(capnp::word) const capnp::byte data[sizeof(capnp::word)] = {};
  const auto orphan = lent.getOrphanage().referenceExternalData({data, sizeof data});
  grown.getRoot<capnp::AnyPointer>().initAs<capnp::Data>(1);
  for (size_t i = 0; i < before.size(); ++i) {
    if (before[i] == 0 && wordsOfBuilder(lent)[i] != 0 && wordsOfBuilder(grown)[i] != 0) return i;
  }
  refuseCapnpBuild();
}

}  // namespace

SegmentGauge::SegmentGauge(const capnp::MessageBuilder& builder) {
  // Not a guarded static: a child forked while another thread holds the guard would wait for ever.
  static constinit std::atomic<size_t> index = kNotKnown;
  if (index == kNotKnown) index = findSecondSegmentWord();
  word_ = bytesOf(builder).data() + index * sizeof(uint64_t);
}

}  // namespace errand::detail
