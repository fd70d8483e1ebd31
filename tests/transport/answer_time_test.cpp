#include <errand/transport/tcp/answer_time.h>

#include <support/checks.h>

namespace errand::detail {
namespace {

using namespace std::chrono_literals;

/// Has answers take each of `times` in turn, many times over, and gives the wait that this leads to.
Duration waitAfter(AnswerTime& answers, std::initializer_list<Duration> times) {
  for (int round = 0; round < 1000; ++round) {
    for (const Duration time : times) {
      if (time <= answers.wait()) {
        answers.onFound();
      } else {
        answers.onFoundAfter(time);
      }
    }
  }
  return answers.wait();
}

BOOST_AUTO_TEST_SUITE(answer_time)

BOOST_AUTO_TEST_CASE(the_wait_follows_the_answers_up_and_down) {
  AnswerTime answers;
  for (const Duration time : {3000ns, 7000ns, 500ns}) {
    const Duration wait = waitAfter(answers, {time});
    BOOST_TEST((wait > time - 50ns && wait <= time), time.count() << " ns gave " << wait.count());
  }
}

BOOST_AUTO_TEST_CASE(slow_answers_do_not_delay_quick_ones) {
  AnswerTime answers;
  const Duration wait = waitAfter(answers, {2000ns, 7000ns, 2100ns, 7000ns, 7000ns});
  BOOST_TEST((wait > 1900ns && wait < 2200ns), wait.count());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
