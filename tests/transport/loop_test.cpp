// What a turn does and how long it takes, by a clock that only the test moves.
#include <errand/transport/loop.h>
#include <errand/transport/system/poller.h>

#include <support/checks.h>
#include <support/forwarding_environment.h>

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <thread>

namespace errand::detail {
namespace {

using namespace std::chrono_literals;

struct ManualEnvironment final : test::ForwardingEnvironment {
  TimePoint now() override { return time; }
  bool realTime() const override { return false; }
  bool spinningTakesTime() const override { return true; }
  bool poll() override {
    time += 1us;
    return poller.poll(*loop);
  }

  TimePoint time;
  Poller poller;
  Loop* loop = nullptr;
};

template <class Base>
struct Action final : Base {
  explicit Action(std::function<void()> what) : body(std::move(what)) {}
  void run() override { body(); }
  std::function<void()> body;
};

struct ManualLoop {
  /// Stands for a ring: a poll takes ten frames at most.
  struct Source final : Polled {
    explicit Source(ManualLoop& owner) : rig(owner) { rig.loop.startPolling(*this); }
    bool poll() override {
      ++polls;
      const int taken = std::min(backlog, 10);
      backlog -= taken;
      rig.loop.counters().framesReceived += taken;
      rig.spend(taken * frameTime);
      return taken > 0;
    }
    bool arm() override { return backlog == 0; }

    ManualLoop& rig;
    Duration frameTime = 100ns;
    int backlog = 0;
    int polls = 0;
  };

  /// A descriptor that is readable until it has had `backlog` calls.
  struct Socket final : Watcher {
    Socket(ManualLoop& owner, int calls, Duration each) : rig(owner), callTime(each), backlog(calls) {
      watch(rig.world->poller, file.get(), EPOLLIN).value();
    }
    ~Socket() { unwatch(); }
    void onEvents(uint32_t) override {
      rig.spend(callTime);
      if (--backlog == 0) unwatch();
    }

    ManualLoop& rig;
    const Fd file{eventfd(1, EFD_CLOEXEC)};
    Duration callTime;
    int backlog;
  };

  ManualLoop() { world->loop = &loop; }
  void spend(Duration duration) const { world->time += duration; }
  void post(std::function<void()> body) { loop.post(jobs.emplace_back(std::move(body))); }
  Duration timeProgress() {
    const TimePoint start = world->time;
    loop.progress();
    return world->time - start;
  }

  ManualEnvironment* world = new ManualEnvironment;
  Loop loop{Options(), std::unique_ptr<Environment>(world)};
  std::deque<Action<Job>> jobs;
  std::string trace;
};

BOOST_FIXTURE_TEST_SUITE(turns, ManualLoop)

BOOST_AUTO_TEST_CASE(one_progress_runs_one_slow_job) {
  for (int job = 0; job < 5; ++job) post([&] { spend(10ms); });
  while (loop.hasJobs()) {
    BOOST_TEST(!loop.arm());
    BOOST_TEST((timeProgress() < 11ms));
  }
}

BOOST_AUTO_TEST_CASE(after_a_slow_job_whole_backlogs_and_then_timers_come_before_the_next) {
  Source ring(*this);
  std::deque<Socket> sockets;
  Action<Timer> timer([&] { trace += ring.backlog == 0 ? "timer " : "early timer "; });
  loop.startTimer(timer, 5ms);
  post([&] {
    spend(10ms);
    ring.backlog = 1000;
    for (int socket = 0; socket < 100; ++socket) sockets.emplace_back(*this, 3, 1us);
  });
  post([&] {
    trace += "job";
    BOOST_TEST(std::ranges::all_of(sockets, [](const Socket& socket) { return socket.backlog == 0; }));
  });
  loop.progress();
  loop.progress();
  BOOST_TEST(trace == "timer job");
}

BOOST_AUTO_TEST_CASE(floods_neither_stretch_a_turn_nor_starve_each_other_or_the_jobs) {
  constexpr int kEndless = 1'000'000;
  std::deque<Source> rings;
  std::deque<Socket> sockets;
  for (int peer = 0; peer < 200; ++peer) {
    rings.emplace_back(*this).backlog = kEndless;
    rings.back().frameTime = 5us;
    sockets.emplace_back(*this, kEndless, 50us);
  }
  for (int job = 0; job < 200; ++job) post([&] { spend(50us); });
  for (int turn = 0; turn < 30; ++turn) BOOST_TEST((timeProgress() < 1500us));
  BOOST_TEST(std::ranges::all_of(rings, [](const Source& ring) { return ring.backlog < kEndless; }));
  BOOST_TEST(std::ranges::all_of(sockets, [](const Socket& socket) { return socket.backlog < kEndless; }));
  BOOST_TEST(!loop.hasJobs());
}

BOOST_AUTO_TEST_CASE(output_waits_for_the_end_of_a_turn_but_not_near_a_slow_job) {
  Action<Job> write([&] { trace += "write "; });
  const auto quickThenSlow = [&] {
    post([&] { loop.atTurnEnd(write); });
    post([&] {
      trace += "slow ";
      spend(10ms);
    });
    loop.progress();
    return std::exchange(trace, {});
  };
  BOOST_TEST(quickThenSlow() == "slow write ");
  BOOST_TEST(quickThenSlow() == "write slow ");
  for (int job = 0; job < 100; ++job) post([] {});
  loop.progress();
  BOOST_TEST(quickThenSlow() == "slow write ");
}

BOOST_AUTO_TEST_CASE(what_input_owes_a_peer_leaves_before_the_next_slow_job) {
  Action<Job> ack([&] { trace += "ack "; });
  Action<Timer> heartbeat([&] { loop.atTurnEnd(ack); });
  loop.startTimer(heartbeat, 5ms);
  for (int job = 0; job < 2; ++job) {
    post([&] {
      trace += "slow ";
      spend(10ms);
    });
  }
  while (loop.hasJobs()) loop.progress();
  BOOST_TEST(trace == "slow ack slow ");
}

BOOST_AUTO_TEST_CASE(a_host_gets_short_slices_until_the_spin_is_over_and_may_then_sleep) {
  post([] {});
  loop.progress();
  Duration spun{};
  while (!loop.arm() && spun < 1s) {
    const Duration slice = timeProgress();
    spun += slice;
    BOOST_TEST((slice < 15us));
    BOOST_TEST((slice > 5us || spun >= loop.options().spinTime));
  }
  BOOST_TEST((spun >= loop.options().spinTime && spun < loop.options().spinTime + 15us));
  BOOST_TEST((timeProgress() == 1us));
  BOOST_TEST(loop.arm());
}

BOOST_AUTO_TEST_CASE(a_loop_that_never_sleeps_stops_polling_a_crowd_that_is_idle) {
  std::deque<Source> rings;
  for (int peer = 0; peer < 100; ++peer) rings.emplace_back(*this);
  const auto pollsInTurns = [&](int turns) {
    for (Source& ring : rings) ring.polls = 0;
    for (int turn = 0; turn < turns; ++turn) {
      rings.front().backlog = 1;
      spend(1ms);
      loop.progress();
    }
    int polls = 0;
    for (const Source& ring : rings) polls += ring.polls;
    return polls;
  };
  pollsInTurns(30);
  BOOST_TEST(pollsInTurns(30) == 30);
  // A few are cheaper to poll than to wake.
  loop.startPolling(rings.back());
  BOOST_TEST(pollsInTurns(100) == 200);
}

BOOST_AUTO_TEST_SUITE_END()

/// A real loop with one end of a socket pair.
struct IdleLoop : ByteStream::Handler {
  IdleLoop() {
    loop.environment().start(loop);
    int ends[2];
    BOOST_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    peer = Fd(ends[0]);
    stream = loop.environment().adopt(Fd(ends[1])).value();
    stream->start(*this).value();
  }
  virtual ~IdleLoop() = default;

  void onReadable() override {
    char byte = 0;
    const iovec into{&byte, 1};
    if (!stream->read({&into, 1})) stream.reset();
  }
  void onWritable() override {}
  void stayAway() const { std::this_thread::sleep_for(2ms); }

  Loop loop{Options(), makeSystemEnvironment()};
  Fd peer;
  std::unique_ptr<ByteStream> stream;
};

BOOST_FIXTURE_TEST_SUITE(catching_up, IdleLoop)

BOOST_AUTO_TEST_CASE(finds_the_end_behind_a_peers_last_words_and_runs_no_job_or_timer) {
  int ran = 0;
  Action<Job> job([&] { ++ran; });
  Action<Timer> timer([&] { ++ran; });
  loop.post(job);
  loop.startTimer(timer, 0s);
  BOOST_REQUIRE(write(peer.get(), "b", 1) == 1);
  peer = Fd();
  // It gives up if the machine stalls it, so one try is not always enough.
  for (int tries = 0; tries < 20 && stream; ++tries) {
    stayAway();
    const uint64_t before = loop.counters().streamReads;
    loop.catchUp();
    BOOST_TEST(loop.counters().streamReads > before);
  }
  BOOST_TEST(!stream);
  BOOST_TEST(ran == 0);
}

BOOST_AUTO_TEST_CASE(asks_the_kernel_once_a_millisecond_at_most) {
  const TimePoint start = loop.now();
  for (int send = 0; send < 10'000; ++send) loop.catchUp();
  BOOST_TEST(loop.counters().kernelPolls <= static_cast<uint64_t>((loop.now() - start) / 1ms + 2));
}

BOOST_AUTO_TEST_CASE(does_not_take_a_wake_up_from_a_host) {
  while (!loop.arm()) loop.progress();
  Action<Job> job([] {});
  loop.post(job);
  stayAway();
  loop.catchUp();
  pollfd descriptor{loop.environment().descriptor(), POLLIN, 0};
  BOOST_TEST(poll(&descriptor, 1, 0) == 1);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
