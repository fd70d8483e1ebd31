#include <errand/rpc/message/rewind.h>

#include <capnp/any.h>
#include <capnp/orphan.h>

#include <array>
#include <memory>
#include <vector>

namespace errand::detail {
namespace {

/// A builder with a root pointer and two tiny segments to hand out.
class ProbedBuilder final : public capnp::MessageBuilder {
 public:
  static constexpr size_t kSegmentWords = 8;
  using Words = std::array<uintptr_t, sizeof(capnp::MessageBuilder) / sizeof(uintptr_t)>;

  ProbedBuilder() { getRoot<capnp::AnyPointer>(); }
  ~ProbedBuilder() noexcept override {}  // NOLINT(modernize-use-equals-default): the base's may throw.

  /// Zeroed, since every word is compared, the unused ones too.
  [[gnu::noinline]] static void* operator new(size_t sizeBytes) {
    return std::memset(::operator new(sizeBytes), 0, sizeBytes);
  }
  [[gnu::noinline]] static void operator delete(void* block) { ::operator delete(block); }

  Words words() const {
    Words words;
    std::memcpy(words.data(), static_cast<const void*>(this), sizeof words);
    return words;
  }
  uintptr_t addressOfWord(size_t index) const { return reinterpret_cast<uintptr_t>(&segments_[0][index]); }
  void allocate(size_t words) { getRoot<capnp::AnyPointer>().initAs<capnp::List<uint64_t>>(words); }

 private:
  kj::ArrayPtr<capnp::word> allocateSegment(capnp::uint) override {
    return {reinterpret_cast<capnp::word*>(segments_.at(used_++).data()), kSegmentWords};
  }

  std::array<std::array<uint64_t, kSegmentWords>, 2> segments_{};
  size_t used_ = 0;
};

std::vector<size_t> changedWords(const ProbedBuilder::Words& before, const ProbedBuilder::Words& after) {
  std::vector<size_t> changed;
  for (size_t i = 0; i < before.size(); ++i) {
    if (before[i] != after[i]) changed.push_back(i);
  }
  return changed;
}

}  // namespace

std::optional<Rewind::Layout> Rewind::probe() {
  // A new major version may keep state that this does not exercise.
  if constexpr (CAPNP_VERSION >= 2'000'000) return {};

  const auto builder = std::make_unique<ProbedBuilder>();
  const auto empty = builder->words();
  builder->allocate(2);
  const auto used = builder->words();
  const std::vector<size_t> changed = changedWords(empty, used);
  if (changed.size() != 1) return {};
  const size_t end = changed[0];
  if (empty[end] != builder->addressOfWord(1) || used[end] != builder->addressOfWord(3)) return {};

  // A second segment comes of running out of room or of external data. One word must show both.
  builder->allocate(ProbedBuilder::kSegmentWords - 1);
  const auto grown = builder->words();
  static constexpr uint64_t kExternal = 0;
  const auto other = std::make_unique<ProbedBuilder>();
  const auto external = other->getOrphanage().referenceExternalData(
      {reinterpret_cast<const capnp::byte*>(&kExternal), sizeof kExternal});
  const auto extended = other->words();
  for (const size_t more : changedWords(used, grown)) {
    if (used[more] == 0 && extended[more] != 0)
      return Layout{end * sizeof(uintptr_t), more * sizeof(uintptr_t)};
  }
  return {};
}

Rewind::Rewind(capnp::MessageBuilder& builder, const std::optional<Layout>& layout) {
  if (!layout) return;
  end_ = reinterpret_cast<std::byte*>(&builder) + layout->endOffset;
  moreSegments_ = reinterpret_cast<std::byte*>(&builder) + layout->moreSegmentsOffset;
}

}  // namespace errand::detail
