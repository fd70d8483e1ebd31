#include <errand/transport/shm/lull.h>

#include <support/checks.h>

#include <random>

namespace errand::detail {
namespace {

BOOST_AUTO_TEST_SUITE(lull)

BOOST_AUTO_TEST_CASE(settles_where_most_first_looks_find_the_answer_and_follows_a_change) {
  Lull lull;
  std::minstd_rand dice;
  for (const uint32_t least : {100U, 20U}) {
    int found = 0;
    for (int look = -1000; look < 1000; ++look) {
      const bool answered = lull.pauses() >= least + dice() % 20;
      lull.record(answered);
      found += answered && look >= 0 ? 1 : 0;
    }
    BOOST_TEST(found > 700);
    BOOST_TEST(lull.pauses() < least + 20);
  }
}

BOOST_AUTO_TEST_CASE(is_bounded_both_ways) {
  Lull lull;
  for (int look = 0; look < 1000; ++look) lull.record(false);
  BOOST_TEST(lull.pauses() == Lull::kMaxPauses);
  for (int look = 0; look < 1000; ++look) lull.record(true);
  BOOST_TEST(lull.pauses() == 0U);
}

BOOST_AUTO_TEST_CASE(late_answers_do_not_delay_the_quick_ones) {
  Lull lull;
  for (int look = 0; look < 1000; ++look) {
    lull.record(look % 2 == 0 && lull.pauses() >= 10);
    if (look % 2 == 1) lull.onLateAnswer();
  }
  BOOST_TEST(lull.pauses() <= 11U);
  BOOST_TEST(lull.pauses() >= 9U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
