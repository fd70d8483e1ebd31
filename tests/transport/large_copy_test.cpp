#include <errand/transport/shm/large_copy.h>

#include <support/checks.h>

namespace errand::detail {
namespace {

/// Copies 1,000 pieces on a machine where each way takes a fixed time, and counts those that went past the
/// cache.
int piecesPastCache(LargeCopier& copier, int cacheNanoseconds, int memoryNanoseconds) {
  int count = 0;
  for (int piece = 0; piece < 1000; ++piece) {
    count += copier.pastCache() ? 1 : 0;
    copier.record(32 << 10, Duration(copier.pastCache() ? memoryNanoseconds : cacheNanoseconds));
  }
  return count;
}

BOOST_AUTO_TEST_SUITE(large_copy)

BOOST_AUTO_TEST_CASE(past_the_cache_it_writes_exactly_the_piece_at_any_alignment) {
  ByteVector source(400);
  for (size_t i = 0; i < source.size(); ++i) source[i] = static_cast<std::byte>(i % 251 + 1);
  int wrong = 0;
  for (size_t offset = 0; offset < 64; ++offset) {
    for (size_t sizeBytes = 0; sizeBytes < 300; ++sizeBytes) {
      const Bytes piece = Bytes(source).subspan(sizeBytes % 17, sizeBytes);
      ByteVector got(512), wanted(512);
      copyPastCache(got.data() + offset, piece);
      std::copy(piece.begin(), piece.end(), wanted.data() + offset);
      wrong += got == wanted ? 0 : 1;
    }
  }
  BOOST_TEST(wrong == 0);
}

BOOST_AUTO_TEST_CASE(it_is_exact_at_any_distance_within_a_page) {
  ByteVector memory(3 * 4096);
  int wrong = 0;
  for (size_t distance = 4096; distance < 8192; distance += 7) {
    for (size_t i = 0; i < memory.size(); ++i) memory[i] = static_cast<std::byte>(i % 251);
    ByteVector wanted = memory;
    std::copy_n(memory.data(), 1000, wanted.data() + distance);
    copyPastCache(memory.data() + distance, Bytes(memory).first(1000));
    wrong += memory == wanted ? 0 : 1;
  }
  BOOST_TEST(wrong == 0);
}

BOOST_AUTO_TEST_CASE(the_choice_follows_the_machine_as_it_changes) {
  LargeCopier copier;
  BOOST_TEST(piecesPastCache(copier, 1000, 2000) < 10);
  BOOST_TEST(piecesPastCache(copier, 16'000, 2000) > 980);
  BOOST_TEST(piecesPastCache(copier, 1000, 2000) < 520);
  BOOST_TEST(piecesPastCache(copier, 1000, 2000) < 10);
}

BOOST_AUTO_TEST_CASE(it_returns_to_a_cache_that_is_slow_only_until_it_is_warm) {
  LargeCopier copier;
  piecesPastCache(copier, 16'000, 2000);
  int count = 0;
  bool warm = false;
  for (int piece = 0; piece < 1000; ++piece) {
    const bool past = copier.pastCache();
    count += past ? 1 : 0;
    copier.record(32 << 10, Duration(past ? 2000 : warm ? 1000 : 16'000));
    warm = !past;
  }
  BOOST_TEST(count < 520);
}

BOOST_AUTO_TEST_CASE(a_small_gain_is_not_worth_leaving_the_cache) {
  LargeCopier copier;
  BOOST_TEST(piecesPastCache(copier, 2400, 2000) < 10);
  LargeCopier withNothingToLose(1.1);
  BOOST_TEST(piecesPastCache(withNothingToLose, 2400, 2000) > 980);
}

BOOST_AUTO_TEST_CASE(one_interrupted_piece_changes_nothing) {
  for (LargeCopier copier : {LargeCopier(), LargeCopier(1.1)}) {
    piecesPastCache(copier, 2000, 2000);
    copier.record(32 << 10, std::chrono::milliseconds(5));
    BOOST_TEST(!copier.pastCache());
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
