// Builders and readers serve one message after another, and nothing of one may reach the next.
#include <errand/rpc/message/built_message.h>
#include <errand/rpc/message/small_reader.h>
#include <errand/transport/environment.h>

#include <support/checks.h>

#include <capnp/any.h>

#include <optional>
#include <random>

namespace errand::detail {
namespace {

using Words = std::vector<uint64_t>;

Words wordsIn(Bytes message) {
  Words words(message.size() / 8);
  copyBytes(std::as_writable_bytes(std::span(words)).data(), message);
  return words;
}

/// Sets every bit of the data, and gives the first pointer a blob unless `blobBytes` is 0.
void fillRoot(capnp::_::StructBuilder root, size_t blobBytes) {
  capnp::AnyStruct::Builder any(root);
  std::ranges::fill(any.getDataSection(), 0xff);
  if (blobBytes > 0) std::ranges::fill(any.getPointerSection()[0].initAs<capnp::Data>(blobBytes), 0xff);
}

struct Readers {
  SmallReader::Handle read(const Words& words) {
    return SmallReader::make(pool, std::as_bytes(std::span(words)));
  }
  static uint64_t firstField(SmallReader& reader) { return reader.rootStruct().getDataField<uint64_t>(0); }

  SmallReader::Pool pool{64};
};

/// To a struct of one data word.
constexpr uint64_t rootAt(uint64_t offsetWords) { return 1ULL << 32 | offsetWords << 2; }

BOOST_AUTO_TEST_SUITE(reuse)

void compareWithNewBuilders(BuiltMessage::Pool& pool) {
  Loop loop(Options().effective().value(), makeSystemEnvironment());
  std::mt19937 dice;
  int compared = 0, large = 0;
  for (int round = 0; round < 2000; ++round) {
    const auto dataWords = static_cast<uint16_t>(dice() % 3 * 6);
    const capnp::_::StructSize size(dataWords, 1);
    const bool filled = dice() % 2 == 0;
    const size_t blobBytes = dice() % 3 == 0 ? 0 : dice() % 200;

    const BuiltMessage::Handle used = BuiltMessage::make(loop, pool, SizeHint());
    const capnp::_::StructBuilder root = used->rootStruct(size);
    if (filled) fillRoot(root, blobBytes);
    // Some requests are dropped unsent.
    if (dice() % 4 == 0) continue;
    const Bytes message = used->sealIfSmall();
    large += message.empty() ? 1 : 0;
    if (message.empty()) continue;

    capnp::MallocMessageBuilder fresh;
    const capnp::_::StructBuilder freshRoot =
        capnp::_::PointerHelpers<capnp::AnyPointer>::getInternalBuilder(fresh.getRoot<capnp::AnyPointer>())
            .initStruct(size);
    if (filled) fillRoot(freshRoot, blobBytes);
    const auto expected = fresh.getSegmentsForOutput()[0].asBytes();
    BOOST_REQUIRE(wordsIn(message) == wordsIn(std::as_bytes(std::span(expected.begin(), expected.size()))));
    ++compared;
  }
  BOOST_TEST(compared > 1000);
  BOOST_TEST(large > 10);
}

void adoptExternalData(BuiltMessage::Pool& pool) {
  Loop loop(Options().effective().value(), makeSystemEnvironment());
  alignas(8) const capnp::byte data[8] = {1};
  for (const bool external : {false, true, false}) {
    const BuiltMessage::Handle message = BuiltMessage::make(loop, pool, SizeHint());
    capnp::AnyStruct::Builder root(message->rootStruct({0, 1}));
    if (external) {
      root.getPointerSection()[0].adopt(
          capnp::Orphanage::getForMessageContaining(root).referenceExternalData({data, sizeof data}));
    }
    BOOST_TEST(message->sealIfSmall().size() == (external ? 0U : 16U));
  }
}

BOOST_AUTO_TEST_CASE(a_used_builder_makes_the_bytes_that_a_new_one_would) {
  BuiltMessage::Pool pool;
  BOOST_REQUIRE(pool.layout.has_value());
  compareWithNewBuilders(pool);
  BOOST_TEST(pool.heldBytes() > 0U);
}

BOOST_AUTO_TEST_CASE(a_message_with_external_data_is_not_small_and_its_builder_serves_no_other) {
  BuiltMessage::Pool pool;
  adoptExternalData(pool);
}

BOOST_AUTO_TEST_CASE(an_unknown_build_of_capnp_makes_the_same_bytes_with_new_builders) {
  BuiltMessage::Pool pool(std::nullopt);
  compareWithNewBuilders(pool);
  adoptExternalData(pool);
  BOOST_TEST(pool.heldBytes() == 0U);
}

BOOST_AUTO_TEST_CASE(after_one_large_message_small_ones_get_small_builders_again) {
  Loop loop(Options().effective().value(), makeSystemEnvironment());
  BuiltMessage::Pool pool;
  SizeHint hint;
  hint.learn(30'000);
  BOOST_TEST(BuiltMessage::make(loop, pool, hint)->footprintBytes > 30'000U);
  std::vector<BuiltMessage::Handle> inFlight;
  size_t totalBytes = 0;
  for (int i = 0; i < 10'000; ++i) {
    const auto& message = inFlight.emplace_back(BuiltMessage::make(loop, pool, hint));
    hint.learn(message->sealIfSmall().size());
    totalBytes += message->footprintBytes;
  }
  BOOST_TEST(totalBytes / inFlight.size() < 1024U);
}

BOOST_AUTO_TEST_CASE(the_size_hint_fits_the_largest_of_the_recent_messages) {
  SizeHint hint;
  const auto afterRunOf = [&](size_t firstBytes, size_t restBytes) {
    hint.learn(firstBytes);
    for (int i = 1; i < SizeHint::kShrinkAfterMessages; ++i) hint.learn(restBytes);
    return SizeHint::bytesOf(hint.sizeClass());
  };
  BOOST_TEST(afterRunOf(256, 0) == 256U);
  BOOST_TEST(afterRunOf(257, 16) == 512U);
  for (int run = 0; run < 3; ++run) BOOST_TEST(afterRunOf(4096, 16) == 4096U);
  hint.learn(4096);
  BOOST_TEST(afterRunOf(1000, 16) == 1024U);
  // No first segment would hold these.
  BOOST_TEST(afterRunOf(1 << 20, 1 << 20) == 256U);
}

BOOST_AUTO_TEST_CASE(a_message_that_is_given_no_root_has_none) {
  Loop loop(Options().effective().value(), makeSystemEnvironment());
  BuiltMessage::Pool pool;
  const auto next = [&] { return BuiltMessage::make(loop, pool, SizeHint()); };
  next()->rootStruct({2, 1});
  BOOST_TEST(wordsIn(next()->sealIfSmall()) == Words{0});
  next()->rootStruct({2, 1});
  BOOST_TEST(next()->root().isNull());
}

BOOST_FIXTURE_TEST_CASE(a_root_that_was_checked_does_not_vouch_for_another, Readers) {
  BOOST_TEST(firstField(*read({rootAt(0), 11, 12})) == 11U);
  BOOST_TEST(firstField(*read({rootAt(0), 21, 22})) == 21U);
  BOOST_TEST(firstField(*read({rootAt(1), 31, 32})) == 32U);
  for (int attempt = 0; attempt < 2; ++attempt)
    BOOST_CHECK_THROW(firstField(*read({rootAt(2), 41, 42})), kj::Exception);
  BOOST_TEST(firstField(*read({0, 51, 52})) == 0U);
}

BOOST_FIXTURE_TEST_CASE(a_far_root_is_followed_anew_each_time, Readers) {
  constexpr uint64_t kFarToWordOne = 1 << 3 | 2;
  BOOST_TEST(firstField(*read({kFarToWordOne, rootAt(0), 11, 12})) == 11U);
  BOOST_TEST(firstField(*read({kFarToWordOne, rootAt(1), 21, 22})) == 22U);
  BOOST_CHECK_THROW(firstField(*read({kFarToWordOne, rootAt(2), 31, 32})), kj::Exception);
}

BOOST_FIXTURE_TEST_CASE(a_message_that_passed_its_traversal_does_not_vouch_for_the_next, Readers) {
  const auto voids = [&](uint64_t count) {
    return read({count << 35 | 1})->root().getAs<capnp::List<capnp::Void>>().size();
  };
  for (int round = 0; round < 3; ++round) {
    BOOST_TEST(voids(5 << 20) == 5U << 20);
    BOOST_CHECK_THROW(voids(9 << 20), Exception);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
