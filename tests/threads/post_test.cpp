#include <poll.h>

#include "rig.h"

namespace errand::test {
namespace {

BOOST_AUTO_TEST_SUITE(post)

BOOST_AUTO_TEST_CASE(posts_from_many_threads_run_on_the_node_in_each_threads_order) {
  for (const Waiting waiting : {Waiting::Sleep, Waiting::Adaptive, Waiting::Spin}) {
    constexpr size_t kThreads = 4, kPosts = 2000;
    Node node({.waiting = waiting});
    const Poster poster = node.poster();
    const auto home = std::this_thread::get_id();
    std::vector<size_t> next(kThreads);
    size_t ran = 0, misplaced = 0;
    auto posted = std::async(onThreads, kThreads, [&](size_t thread) {
      for (size_t i = 0; i < kPosts; ++i) {
        const auto work = [&, thread, i](Node& here) {
          misplaced += next[thread]++ != i || std::this_thread::get_id() != home ? 1 : 0;
          if (++ran == kThreads * kPosts) here.stop();
        };
        poster.post(work).value();
      }
    });
    node.run();
    BOOST_TEST(succeeded(posted.get()));
    BOOST_TEST(ran == kThreads * kPosts);
    BOOST_TEST(misplaced == 0);
  }
}

BOOST_AUTO_TEST_CASE(a_post_wakes_a_host_that_sleeps_on_the_descriptor) {
  Node node;
  const Poster poster = node.poster();
  pollfd descriptor{node.descriptor(), POLLIN, 0};
  for (int round = 0; round < 3; ++round) {
    while (!node.arm()) node.progress();
    BOOST_TEST(poll(&descriptor, 1, 0) == 0);
    bool ran = false;
    BOOST_TEST(succeeded(onThreads(1, [&](size_t) { poster.post([&](Node&) { ran = true; }).value(); })));
    BOOST_TEST(poll(&descriptor, 1, 0) == 1);
    node.progress();
    BOOST_TEST(ran);
  }
}

BOOST_AUTO_TEST_CASE(a_full_queue_refuses_until_the_node_catches_up) {
  Node node({.maxPosts = 2});
  const Poster poster = node.poster();
  int ran = 0;
  const auto work = [&](Node&) { ++ran; };
  BOOST_TEST(succeeded(poster.post(work)));
  BOOST_TEST(succeeded(poster.post(work)));
  BOOST_TEST(failed(poster.post(work), ErrorCode::Overloaded, "maxPosts (2)"));
  node.progress();
  BOOST_TEST(ran == 2);
  BOOST_TEST(succeeded(poster.post([](Node&) {})));
}

BOOST_AUTO_TEST_CASE(work_may_be_move_only_and_may_throw) {
  Node node;
  int seen = 0;
  node.poster().post([](Node&) { throw std::runtime_error("oops"); }).value();
  node.poster().post([&, value = std::make_unique<int>(7)](Node&) { seen = *value; }).value();
  node.progress();
  BOOST_TEST(seen == 7);
  BOOST_TEST(node.counters().callbackExceptions == 1);
}

BOOST_AUTO_TEST_CASE(what_was_accepted_runs_though_the_node_is_destroyed_under_the_posters) {
  std::optional<Node> node(std::in_place, Options{.maxPosts = 1000});
  const Poster poster = node->poster();
  std::atomic<size_t> accepted = 0;
  size_t ran = 0;
  auto posted = std::async(onThreads, 3, [&](size_t) {
    for (Status status; status || status.error().code() == ErrorCode::Overloaded;) {
      status = poster.post([&](Node&) { ++ran; });
      accepted += status ? 1 : 0;
    }
  });
  while (ran < 1000) node->progress();
  while (accepted < ran + 500) std::this_thread::yield();
  node.reset();
  BOOST_TEST(succeeded(posted.get()));
  BOOST_TEST(ran == accepted);
  BOOST_TEST(failed(poster.post([](Node&) {}), ErrorCode::Disconnected, "destroyed"));
  BOOST_TEST(failed(Poster().post([](Node&) {}), ErrorCode::InvalidArgument));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
