// A message that comes at each step of going to sleep.
#include <support/own_process.h>

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <csignal>

#include "steps.h"

namespace errand::test {
namespace {

/// With no timer to wake it, a node that misses a wake-up stays asleep. 512 calls overfill its ring.
Options wakingOptions(size_t window) {
  Options options = testOptions();
  options.peerTimeout = options.progressTimeout = options.callTimeout = kForever;
  options.windowCalls = window;
  options.shmRingBytes = 64 * kKiB;
  return options;
}
constexpr size_t kWindows[] = {1, 10, 512};
constexpr size_t kWakingBytes = 128;

/// A host's loop, one step at a time.
struct Sleeper {
  enum Step { Working, Idle, Armed, Woken };

  /// False if it is asleep.
  bool advance() {
    if (step == Working) {
      if (!node.progress()) step = Idle;
    } else if (step == Idle) {
      step = node.arm() ? Armed : Working;
    } else if (step == Armed) {
      if (!wakesWithin(0ms, {&node})) return false;
      step = Woken;
    } else {
      step = node.progress() ? Working : Idle;
    }
    return true;
  }

  /// Goes on until it next comes to `stop`, or sleeps. False if it could not move.
  bool advanceTo(Step stop) {
    if (!advance()) return false;
    while (step != stop && advance()) continue;
    return true;
  }

  Node& node;
  Step step = Working;
};

/// After each call to `script`, it stops for its tracer on either side of `arm`.
void sleepUnderTracer(const Arguments& arguments) {
  requireCall(ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0, "ptrace");
  Node node(optionsFrom(arguments));
  const Local<Prober> actor = node.spawn<Prober>();
  bool asked = false;
  actor->onScript = [&](NoteCall) -> Task<> {
    asked = true;
    return {};
  };
  announce(node, actor, arguments);
  while (true) {
    if (node.progress()) continue;
    const bool stops = std::exchange(asked, false);
    if (stops) std::raise(SIGUSR1);
    const bool armed = node.arm();
    if (stops) std::raise(SIGUSR2);
    if (armed) wakesWithin(kForever, {&node});
  }
}
const ChildRole kTracedSleeper("traced_sleeper", sleepUnderTracer);

struct Tracing : Rig {
  /// Sends a window of calls when the child is that many instructions into going to sleep, or at the end.
  /// Gives how many it ran.
  size_t interrupt(pid_t child, size_t instructions, size_t window) {
    BOOST_REQUIRE(succeeded(finish(probe.scriptRequest().send())));
    int stop = awaitStop(child);
    size_t ran = 0;
    for (; ran < instructions && stop != SIGUSR2; ++ran) {
      resume(child, PTRACE_SINGLESTEP);
      stop = awaitStop(child);
    }
    auto calls = sendMany([&] { return probe.echoRequest(); }, window, kWakingBytes);
    client->progress();
    for (; stop != SIGUSR2; stop = awaitStop(child)) resume(child, PTRACE_CONT);
    resume(child, PTRACE_CONT);
    BOOST_TEST_CONTEXT("window " << window << ", instruction " << ran) {
      BOOST_REQUIRE(allEchoed(calls, kWakingBytes));
    }
    return ran;
  }

  static void resume(pid_t child, __ptrace_request how) {
    requireCall(ptrace(how, child, nullptr, nullptr) == 0, "ptrace");
  }
  static int awaitStop(pid_t child) {
    int status = 0;
    require(waitpid(child, &status, 0) == child && WIFSTOPPED(status), "the traced child has ended");
    return WSTOPSIG(status);
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(wake_ups, Rig)

// Each side stops at the same step of its loop, and the other then sends.
BOOST_AUTO_TEST_CASE(a_message_arrives_at_each_step_of_going_to_sleep) {
  for (const size_t window : kWindows) {
    serverOptions = clientOptions = wakingOptions(window);
    start();
    for (const Sleeper::Step stop : {Sleeper::Idle, Sleeper::Armed, Sleeper::Woken}) {
      auto calls = sendMany([&] { return probe.echoRequest(); }, window + 20, kWakingBytes);
      Sleeper caller{*client}, callee{*server};
      while (!calls.back().ready()) {
        const bool moved = caller.advanceTo(stop);
        if (!callee.advanceTo(stop) && !moved && !wakesWithin(patience(), {client, server}))
          BOOST_FAIL("a wake-up was lost at step " << stop << " with a window of " << window);
      }
      BOOST_TEST(allEchoed(calls, kWakingBytes));
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE(only_shm)

#ifdef __SANITIZE_ADDRESS__
// The sweep's time grows with the square of the instructions, most of which are then the sanitizer's.
constexpr size_t kFullStride = 16;
#else
constexpr size_t kFullStride = 1;
#endif

// Elsewhere the kernel or the device decides whether to wake a node. Here two processes race to.
BOOST_FIXTURE_TEST_CASE(a_message_arrives_at_each_instruction_of_going_to_sleep, Tracing) {
  for (const size_t window : kWindows) {
    const ChildServer& sleeper = startChild(kTracedSleeper, wakingOptions(window));
    const pid_t child = sleeper.pid();
    client = &addNode(wakingOptions(window));
    probe = connect(*client, sleeper.address);
    interrupt(child, 0, window);
    const size_t all = interrupt(child, SIZE_MAX, window);
    for (size_t at = 1; at < all; at += quickOrFull(all / (window == 1 ? 24 : 2), kFullStride))
      interrupt(child, at, window);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
