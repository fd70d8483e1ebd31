// The one pass over a received message, against Cap'n Proto's own reader.
#include <capnp/any.h>
#include <capnp/message.h>
#include <errand/rpc/message/traversal.h>
#include <support/checks.h>

#include <random>

namespace errand::test {
namespace {

using Segments = std::vector<std::vector<uint64_t>>;
constexpr int kMaxDepth = 64;

Status traverse(const Segments& segments) {
  std::vector<Bytes> bytes;
  for (const auto& segment : segments) bytes.push_back(std::as_bytes(std::span(segment)));
  return thrownBy([&] { detail::checkTraversal(bytes, kMaxDepth); });
}

/// The words that a copy would take, or nothing if it is malformed. A message with a loop gives the maximum.
std::optional<uint64_t> wordsReached(const Segments& segments) {
  std::vector<kj::ArrayPtr<const capnp::word>> words;
  for (const auto& segment : segments)
    words.emplace_back(reinterpret_cast<const capnp::word*>(segment.data()), segment.size());
  capnp::SegmentArrayMessageReader reader({words.data(), words.size()},
                                          {.traversalLimitInWords = 1 << 16, .nestingLimit = kMaxDepth});
  try {
    return reader.getRoot<capnp::AnyPointer>().targetSize().wordCount;
  } catch (const kj::Exception& exception) {
    const std::string why = exception.getDescription().cStr();
    return contains(why, "too deeply") || contains(why, "traversal limit") ? std::optional(UINT64_MAX)
                                                                           : std::nullopt;
  }
}

/// A pointer or a tag that is likely to land in a tiny message, now and then with any one bit flipped.
uint64_t somePointer(std::mt19937_64& random) {
  const auto below = [&](uint64_t bound) { return random() % bound; };
  const uint64_t offset = static_cast<uint32_t>(below(5) - 2) << 2;
  const uint64_t kinds[] = {0,
                            offset | below(2) << 32 | below(3) << 48,
                            below(3) << 2 | below(2) << 32 | 1ULL << 48,
                            1 | offset | (1 + below(7)) << 32 | below(3) << 35,
                            1 | offset | 7ULL << 32 | below(3) << 35,
                            2 | below(2) << 2 | below(4) << 3 | below(2) << 32};
  return kinds[below(std::size(kinds))] ^ (below(4) == 0 ? 1ULL << below(64) : 0);
}

BOOST_AUTO_TEST_SUITE(traversal)

BOOST_AUTO_TEST_CASE(a_loop_is_refused_whatever_the_unused_bit_of_a_tag_says) {
  for (const uint64_t topBit : {0ULL, 1ULL << 31}) {
    constexpr uint64_t kListOfOneWord = 1 | 7ULL << 32 | 1ULL << 35, kBackTwo = 0xfffffff8;
    const Segments looped{{kListOfOneWord, 1 << 2 | 1ULL << 48 | topBit, kListOfOneWord | kBackTwo}};
    BOOST_TEST((wordsReached(looped) == UINT64_MAX));
    BOOST_TEST(failed(traverse(looped), ErrorCode::Protocol, "amplify"));
  }
}

BOOST_AUTO_TEST_CASE(no_message_that_passes_leads_a_reader_to_more_than_it_holds) {
  std::mt19937_64 random(1);
  int amplifiers = 0, sound = 0;
  for (int round = 0; round < 30'000; ++round) {
    Segments segments{std::vector<uint64_t>(5), std::vector<uint64_t>(4)};
    for (auto& segment : segments) std::ranges::generate(segment, [&] { return somePointer(random); });
    const auto reached = wordsReached(segments);
    if (!reached) continue;
    ++(*reached > 9 ? amplifiers : sound);
    if (*reached > 9) BOOST_TEST_REQUIRE(!traverse(segments), "round " << round);
  }
  BOOST_TEST((amplifiers > 500 && sound > 500));
}

BOOST_AUTO_TEST_CASE(leaves_may_not_share_their_bytes) {
  constexpr uint64_t kRootOfTwoPointers = 2ULL << 48;
  const auto bytesAt = [](uint64_t offsetWords, uint64_t count) {
    return 1 | offsetWords << 2 | 2ULL << 32 | count << 35;
  };
  BOOST_TEST(traverse({{kRootOfTwoPointers, bytesAt(1, 8), bytesAt(1, 9), 0, 0, 0}}).ok());
  BOOST_TEST(failed(traverse({{kRootOfTwoPointers, bytesAt(1, 24), bytesAt(0, 24), 0, 0, 0}}),
                    ErrorCode::Protocol, "amplify"));
}

BOOST_AUTO_TEST_CASE(every_pointer_of_a_list_of_structs_is_followed) {
  constexpr uint64_t kElements = 3, kMillionsOfVoids = 9ULL << 55 | 1;
  for (const uint64_t pointers : {1, 2}) {
    // A root of two pointers: to the list, and null. Each element has a data word, and then its pointers.
    const uint64_t step = 1 + pointers, words = kElements * step;
    std::vector<uint64_t> sound{2ULL << 48, 1 | 1 << 2 | 7ULL << 32 | words << 35, 0,
                                kElements << 2 | 1ULL << 32 | pointers << 48};
    sound.resize(4 + words);
    for (size_t at = 2; at < sound.size(); ++at) {
      if (at == 3) continue;
      Segments message{sound};
      message[0][at] = kMillionsOfVoids;
      const bool isData = at > 3 && (at - 4) % step == 0;
      BOOST_TEST(traverse(message).ok() == isData, "word " << at << " with " << pointers << " pointers");
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
