// A close, a message or a cancellation that comes at each step of something else.
#include <support/own_process.h>

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "steps.h"
#include "worker_rig.h"

namespace errand::test {
namespace {

/// Nothing but the close itself can end the wait for a peer, and small windows make many steps.
Options closingOptions() {
  Options options = testOptions();
  options.peerTimeout = options.progressTimeout = options.callTimeout = kForever;
  options.graceTime = scaled(4ms);
  options.creditBytes = options.streamWindowBytes = 256 * kKiB;
  options.rendezvousBytes = options.streamedRendezvousBytes = 400 * kKiB;
  return options;
}

/// Connects and makes a call of each kind. One step later each time, the peer stops and a new node closes.
struct Closing : Rig {
  void sweep(Node*& closer) {
    const auto done = [&] { return calls.back().ready(); };
    begin();
    const size_t steps = takeSteps(*client, *server, SIZE_MAX, done);
    BOOST_REQUIRE(succeeded(calls.back().wait()));
    forget(client);
    forget(server);

    const size_t descriptors = openDescriptors().size();
    Node*& peer = &closer == &client ? server : client;
    for (size_t step = 0; step <= steps; step = nextStep(step)) {
      for (const bool drains : {true, false}) {
        BOOST_TEST_CONTEXT("step " << step << " of " << steps << (drains ? ", drained" : ", destroyed")) {
          begin();
          takeSteps(*client, *server, step, done);
          pause(*peer);
          close(closer, drains);
          resume(*peer);
          until([&] { return peer->gauges().connections == 0; });
          untilAtRest();
        }
      }
    }
    calls.clear();
    until([&] { return peer->gauges().bufferBytes == 0; });
    forget(peer);
    until([&] { return openDescriptors().size() <= descriptors; });
  }

 private:
  /// A node's options last as long as any part of it does, and with them its witness.
  void add(Node*& node) {
    Options options = closingOptions();
    const auto witness = std::make_shared<int>();
    witnesses[&node] = witness;
    options.log = [witness](LogLevel, std::string_view) {};
    node = &addNode(options);
  }

  void begin() {
    if (server == nullptr) {
      add(server);
      server->publish("probe", server->spawn<Prober>());
      address = server->listen(freshAddress());
    }
    if (client == nullptr) add(client);
    probe = client->connect<Probe>(address + "/probe");
    calls.clear();
    for (const size_t dataBytes : {size_t{8}, 300 * kKiB, 600 * kKiB})
      calls.push_back(noted(probe.echoRequest(), 1, dataBytes).send());
    NoteRequest request = probe.mirrorRequest();
    request.setBulk(request.attach(source));
    calls.push_back(request.receiveInto(&Note::Reader::getBulk, destination).send());
  }

  void close(Node*& closer, bool drains) {
    if (drains) {
      (void)finish(closer->drain(scaled(2ms)));
      until([&] {
        const Gauges gauges = closer->gauges();
        return gauges.connections + gauges.queuedCalls + gauges.outgoingCalls + gauges.incomingCalls +
                   gauges.openTransfers ==
               0;
      });
    }
    forget(closer);
  }

  void forget(Node*& node) {
    destroy(*std::exchange(node, nullptr));
    if (&node == &client) {
      for (const PendingNote& call : calls) BOOST_TEST((!call.valid() || call.ready()));
      calls.clear();
      probe = {};
    }
    BOOST_TEST(witnesses[&node].expired());
  }

  std::map<Node**, std::weak_ptr<int>> witnesses;
  const std::vector<std::byte> source = pattern(kMiB, 1);
  std::vector<std::byte> destination = canary(kMiB);
  std::vector<PendingNote> calls;
};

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

enum class Stage { Queued, Announced, InTransfer, AwaitingAck };

/// The test reads the bulk field on the handler's behalf, so that no cancellation of the handler hides what
/// the read gives.
struct Stages : Rig {
  void setup() {
    serverOptions.windowCalls = 1;
    serverOptions.streamWindowBytes = 256 * kKiB;
    logTo(clientOptions, logged);
    start();
    actor->onScript = [this](NoteCall call) -> Task<> {
      offered = call.bulk(call.params().getBulk());
      (void)co_await sleep(kForever);
    };
  }

  void cutAtEach(ErrorCode cause) {
    for (const Stage stage : {Stage::Queued, Stage::Announced, Stage::InTransfer, Stage::AwaitingAck}) {
      BOOST_TEST_CONTEXT("stage " << static_cast<int>(stage)) {
        // On a busy machine, a short deadline can pass on the way.
        Duration timeout = cause == ErrorCode::Cancelled ? kForever : scaled(10ms);
        while (!cut(stage, timeout, cause)) timeout *= 2;
      }
    }
    BOOST_TEST(!contains(logged, " ended: "));
  }

 private:
  /// False if the call ended before it came to `stage`.
  bool cut(Stage stage, Duration timeout, ErrorCode cause) {
    std::vector<std::byte> source = pattern(sizeBytes, 1);
    std::vector<std::byte> landing = canary(sizeBytes);
    std::vector<std::byte> destination(kKiB);
    PendingNote ahead = stage == Stage::Queued ? hold() : PendingNote();
    NoteRequest request = probe.scriptRequest();
    request.setBulk(request.attach(source));
    PendingNote call = request.receiveInto(&Note::Reader::getBulk, destination).timeout(timeout).send();
    const TimePoint sent = now();

    Pending<void> read;
    const auto stepUntil = [&](const std::function<bool()>& reached) {
      takeSteps(*client, *server, SIZE_MAX, [&] { return call.ready() || reached(); });
    };
    if (stage == Stage::Queued) BOOST_TEST(client->gauges().queuedCalls == 1U);
    if (stage > Stage::Queued) stepUntil([&] { return offered.has_value(); });
    if (stage > Stage::Announced && offered) {
      read = offered->readInto(landing);
      stepUntil([&] { return read.ready() || (stage == Stage::InTransfer && hasBegun(landing)); });
    }
    const bool reached = !call.ready() && now() - sent < timeout;
    if (cause == ErrorCode::Cancelled) call.cancel();
    if (cause == ErrorCode::DeadlineExceeded) std::this_thread::sleep_until(sent + timeout);
    // The server gets no turn before the canary is in place, unless the transport needs its agreement.
    for (int turns = 0; turns < 3; ++turns) client->progress();
    BOOST_TEST(failed(finish(call), cause));
    fillCanary(source);
    fillCanary(destination);

    if (offered && !read.valid()) read = offered->readInto(landing);
    if (read.valid() && finish(read)) BOOST_TEST(isPattern(landing, sizeBytes, 1));
    ahead = {};
    BOOST_TEST(echoes(probe));
    offered.reset();
    untilAtRest();
    BOOST_TEST((isCanary(source) && isCanary(destination)));
    return reached;
  }

  const size_t sizeBytes = cappedBytes(9 * kMiB);
  std::optional<IncomingBulk> offered;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(closing, Closing)

BOOST_AUTO_TEST_CASE(a_client_closes_at_each_step_while_its_server_does_not_answer) { sweep(client); }
BOOST_AUTO_TEST_CASE(a_server_closes_at_each_step_while_its_client_does_not_answer) { sweep(server); }

BOOST_FIXTURE_TEST_CASE(an_endpoint_closes_at_each_step_while_its_peer_does_not_answer, WorkerRig) {
  senderOptions = receiverOptions = closingOptions();
  start();
  const ByteList source = pattern(kMiB, 1);
  ByteList landing(kMiB), region(2 * kMiB), got(kMiB);
  ExposedMemory exposed = receiver->expose(region, {.read = true, .write = true}).value();
  bool finished = false;
  for (size_t step = 0; !finished; step = nextStep(step)) {
    BOOST_TEST_CONTEXT("step " << step) {
      const Endpoint endpoint = sender->connect(address);
      Future<TagInfo> receive = receiver->receiveTag({.tag = 1}, landing);
      Future<> unmatched = endpoint.sendTag(0, Bytes(source).first(8), {.sync = true});
      Future<> work[] = {
          endpoint.sendTag(1, source, {.protocol = step % 2 == 0 ? Protocol::Eager : Protocol::Rendezvous}),
          endpoint.put(exposed.key(), 0, source), endpoint.get(exposed.key(), kMiB, got)};
      const auto done = [&] { return std::ranges::all_of(work, &Future<>::ready); };
      finished = takeSteps(*sender, *receiver, step, done) < step;

      pause(*receiver);
      (void)finish(endpoint.close());
      until([&] { return done() && unmatched.ready(); });
      fillCanary(got);
      const WorkerGauges gauges = sender->gauges();
      BOOST_TEST(gauges.endpoints == 1U);
      BOOST_TEST(gauges.operations + gauges.openSends + gauges.openRemoteOps + gauges.grantsHeld == 0U);

      resume(*receiver);
      settle();
      until([&] { return receiver->gauges().endpoints == 1; });
      receive.cancel();
      (void)finish(receive);
      while (receiver->claimTag({.mask = 0})) continue;
      BOOST_TEST(isCanary(got));
    }
  }
  BOOST_TEST(succeeded(finish(exposed.revoke())));
}

BOOST_AUTO_TEST_SUITE_END()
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
BOOST_FIXTURE_TEST_SUITE(cancellation, Stages)

BOOST_AUTO_TEST_CASE(a_cancel_when_queued_announced_in_transfer_or_awaiting_the_ack) {
  cutAtEach(ErrorCode::Cancelled);
}
BOOST_AUTO_TEST_CASE(a_deadline_when_queued_announced_in_transfer_or_awaiting_the_ack) {
  cutAtEach(ErrorCode::DeadlineExceeded);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
