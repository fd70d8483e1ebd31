// What a call costs, in allocations, frames, copies and system calls.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "rig.h"
#include "spy.h"
#include "steps.h"

namespace errand::test {
namespace {

constexpr size_t kPayloadBytes = 2 * kMiB;
/// What headers and control frames may add to the copies of a transfer.
constexpr size_t kOverheadBytes = 16 * kKiB;

using Method = NoteRequest (*)(const Ref<Probe>&);

Task<> callInTurn(Ref<Probe> probe, Method method, size_t count) {
  for (uint64_t tag = 0; tag < count; ++tag) {
    NoteRequest request = noted(method(probe), tag, 64);
    const Result<NoteReply> reply = co_await request.send();
    if (!isNote(*reply, tag, 64)) throw std::runtime_error("a reply is damaged");
  }
}

NoteRequest plainHandler(const Ref<Probe>& probe) { return probe.echoRequest(); }
NoteRequest coroutineHandler(const Ref<Probe>& probe) { return probe.mirrorRequest(); }
NoteRequest scriptedHandler(const Ref<Probe>& probe) { return probe.scriptRequest(); }

struct Costs : Rig {
  /// Never arms a node, unlike `until`.
  template <class Condition>
  void spinUntil(Condition condition) {
    const TimePoint limit = now() + patience();
    while (!condition()) {
      if (now() > limit) BOOST_FAIL("spun in vain");
      turn();
    }
  }

  /// Repeats `round` until it succeeds. A stall of the machine passes for a slow handler, after which frames
  /// leave one by one for a while.
  void untilUndisturbed(const std::function<bool()>& round) {
    for (const TimePoint limit = now() + patience(); !round();) BOOST_REQUIRE(now() < limit);
  }

  /// Allocations on both sides in one `round`, once the pools have grown.
  template <class Round>
  uint64_t steadyAllocations(Round round) {
    actor->started.reserve(100'000);
    uint64_t allocations = 1;
    for (int rounds = 0; rounds < 8 && allocations > 0; ++rounds) {
      const uint64_t before = heapAllocations();
      round();
      allocations = heapAllocations() - before;
    }
    return allocations;
  }

  uint64_t steadyAllocationsOf(Method method) {
    // The frame of a task that the host makes comes from the heap, so one task makes the others.
    Pending<void> next;
    const auto launch = [&](Status) { next = client->start(callInTurn(probe, method, cappedCount(500))); };
    return steadyAllocations([&] {
      client->sleep(0ms).then(launch);
      until([&] { return next.ready(); });
      next.wait().value();
    });
  }

  /// The handler reads the field into `destination`, under the eyes of `spy`.
  void sendBulk(bool inBuffer) {
    actor->onScript = [&](NoteCall call) -> Task<> {
      IncomingBulk bulk = call.bulk(call.params().getBulk());
      (co_await bulk.readInto(destination)).value();
    };
    const auto heap = pattern(kPayloadBytes, 1);
    NoteRequest request = probe.scriptRequest();
    request.setBulk(inBuffer ? request.attach(patternBuffer(*client, kPayloadBytes, 1))
                             : request.attach(heap));
    spy.emplace();
    BOOST_TEST(succeeded(finish(request.send())));
    BOOST_TEST(isPattern(destination, kPayloadBytes, 1));
  }

  void checkPlaced(Mover mover, Bytes region) {
    // The last copy may be too small for the spy.
    BOOST_TEST(spy->written(mover, region) + 256 > region.size());
    BOOST_TEST(spy->written(mover, region) <= region.size());
    BOOST_TEST(spy->writtenOutside(region) < kOverheadBytes);
  }

  /// Parameters and then results, each read where it landed.
  void checkLargeMessages(Mover mover) {
    actor->onScript = [&](NoteCall call) -> Task<> {
      checkPlaced(mover, asBytes(call.params().getData()));
      fillPattern(asBytes(call.results().initData(kPayloadBytes)), 0);
      spy.emplace();
      return {};
    };
    NoteRequest request = noted(probe.scriptRequest(), 1, kPayloadBytes);
    spy.emplace();
    const NoteReply reply = finish(request.send()).value();
    checkPlaced(mover, asBytes(reply.getData()));
    BOOST_TEST(isNote(reply, 0, kPayloadBytes));
  }

  std::vector<std::byte> destination = canary(kPayloadBytes);
  std::optional<Spy> spy;
};

/// From now on, any other system call kills this process.
void allowOnly(std::initializer_list<uint32_t> calls) {
  std::vector<sock_filter> code{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const uint32_t call : calls) {
    code.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  }
  code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
  const sock_fprog program{static_cast<uint16_t>(code.size()), code.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    throw std::runtime_error("the kernel refused the filter");
  }
}

/// Exits with 0 if calls need no system call but a look at the descriptors each millisecond.
void callWithoutTheKernel(const Arguments& arguments) {
  constexpr size_t kCalls = 3000;
  Node server(testOptions());
  Node client(testOptions());
  const Local<Prober> actor = server.spawn<Prober>();
  actor->started.reserve(3 * kCalls);
  server.publish("probe", actor);
  const Ref<Probe> probe = client.connect<Probe>(server.listen(arguments.at(0)) + "/probe");
  const auto round = [&] {
    for (size_t i = 0; i < kCalls; ++i) {
      PendingNote call = noted(probe.echoRequest(), i, 64).send();
      while (!call.ready()) {
        client.progress();
        server.progress();
      }
      call.wait().value();
    }
  };
  const Spy spy;
  round();
  const uint64_t pollsBefore = spy.polls;
  const TimePoint began = now();
  // Reading the clock is a system call on some machines.
  allowOnly({SYS_epoll_wait, SYS_exit_group, SYS_clock_gettime});
  round();
  const uint64_t mostPolls = 2 * ((now() - began) / 1ms + 2);
  syscall(SYS_exit_group, spy.polls - pollsBefore <= mostPolls ? 0 : 2);
}
const ChildRole kKernelFreeCaller("kernel_free_caller", callWithoutTheKernel);

}  // namespace

BOOST_FIXTURE_TEST_SUITE(costs, Costs)

BOOST_AUTO_TEST_CASE(the_count_of_allocations_sees_malloc_and_new) {
  const uint64_t before = heapAllocations();
  const std::string text(100, 'x');
  free(strdup(text.c_str()));
  const uint64_t seen = heapAllocations() - before;
  BOOST_TEST(seen == 2U);
}

BOOST_AUTO_TEST_CASE(awaited_calls_allocate_nothing) {
  start();
  BOOST_TEST(steadyAllocationsOf(plainHandler) == 0U);
  BOOST_TEST(steadyAllocationsOf(coroutineHandler) == 0U);
}

BOOST_AUTO_TEST_CASE(handlers_that_suspend_and_make_calls_allocate_nothing) {
  start();
  const Local<Prober> far = client->spawn<Prober>();
  far->started.reserve(100'000);
  client->publish("probe", far);
  const Ref<Probe> remote = connect(*server, client->listen(freshAddress()));
  const Local<Prober> near = server->spawn<Prober>();
  near->started.reserve(100'000);
  const Ref<Probe> local = near.ref();
  actor->onScript = [&](NoteCall call) -> Task<> {
    co_await callInTurn(remote, coroutineHandler, 1);
    co_await callInTurn(local, plainHandler, 1);
    call.results().setTag(call.params().getTag());
    call.results().setData(call.params().getData());
  };
  BOOST_TEST(steadyAllocationsOf(scriptedHandler) == 0U);
}

BOOST_AUTO_TEST_CASE(callbacks_and_one_way_sends_in_batches_allocate_nothing) {
  start();
  const auto round = [&] {
    for (int batch = 0; batch < 4; ++batch) {
      size_t intact = 0;
      for (uint64_t tag = 0; tag < 32; ++tag) {
        noted(probe.echoRequest(), tag, 64).sendOneWay();
        noted(probe.echoRequest(), tag, 64).send().then([&intact, tag](Result<NoteReply> reply) {
          intact += isNote(*reply, tag, 64) ? 1 : 0;
        });
      }
      until([&] { return intact == 32; });
    }
  };
  BOOST_TEST(steadyAllocations(round) == 0U);
}

BOOST_AUTO_TEST_CASE(blocking_calls_allocate_nothing) {
  start();
  const Ref<Probe> remote = connect(*client, startChild().address);
  const auto round = [&] {
    for (int i = 0; i < 100; ++i) noted(remote.echoRequest(), 1, 64).send().wait().value();
  };
  BOOST_TEST(steadyAllocations(round) == 0U);
}

BOOST_AUTO_TEST_CASE(a_quick_call_is_two_frames) {
  clientOptions.peerTimeout = serverOptions.peerTimeout = kForever;
  start();
  BOOST_TEST(echoes(probe));
  const Counters before = client->counters();
  const size_t count = cappedCount(3000);
  const TimePoint began = now();
  BOOST_TEST(succeeded(finish(client->start(callInTurn(probe, coroutineHandler, count)))));
  runFor(2ms);
  BOOST_TEST(client->counters().framesSent - before.framesSent == count);
  // After a stall of the machine, an ack leaves ahead of the handler.
  const auto mostStalls = static_cast<uint64_t>((now() - began) / 2ms);
  BOOST_TEST(client->counters().framesReceived - before.framesReceived <= count + mostStalls);
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_FIXTURE_TEST_SUITE(only_tcp, Costs)

BOOST_AUTO_TEST_CASE(bulk_goes_from_the_callers_memory_to_its_destination_by_the_socket_alone) {
  start();
  sendBulk(false);
  checkPlaced(Mover::Socket, destination);
  BOOST_TEST(server->counters().bytesPlaced == kPayloadBytes);
}

BOOST_AUTO_TEST_CASE(large_messages_are_read_where_the_socket_put_them) {
  start();
  checkLargeMessages(Mover::Socket);
}

BOOST_AUTO_TEST_CASE(eager_messages_past_the_option_are_sent_without_a_copy) {
  clientOptions.zeroCopyBytes = 8 * kKiB;
  start();
  BOOST_TEST(echoes(probe, 7 * kKiB));
  BOOST_TEST(client->counters().zcopyMessages == 0U);
  BOOST_TEST(echoes(probe, 30 * kKiB));
  NoteRequest request = noted(probe.echoRequest(), 1, 30 * kKiB);
  const uint64_t before = client->counters().zcopyMessages;
  spy.emplace();
  PendingNote call = request.send();
  client->progress();
  BOOST_TEST(spy->sends == 1U);
  BOOST_TEST(spy->writtenOutside({}) < kKiB);
  BOOST_TEST(client->counters().zcopyMessages == before + 1);
  BOOST_TEST(succeeded(finish(call)));
}

BOOST_AUTO_TEST_CASE(the_frames_of_a_turn_share_a_write_and_a_read) {
  start();
  untilUndisturbed([&] {
    spy.emplace();
    auto calls = sendMany([&] { return probe.echoRequest(); }, 8, 64);
    BOOST_TEST(allEchoed(calls, 64));
    return spy->sends == 2 && spy->receives == 2;
  });
}

BOOST_AUTO_TEST_CASE(a_long_turn_writes_as_it_goes) {
  start();
  BOOST_TEST(echoes(probe));
  const auto slowly = [&] {
    std::this_thread::sleep_for(1us);
    return probe.echoRequest();
  };
  std::vector<PendingNote> calls;
  client->sleep(0ms).then([&](Status) {
    spy.emplace();
    calls = sendMany(slowly, 200, 64);
    BOOST_TEST(spy->sends == 3U);
  });
  until([&] { return !calls.empty(); });
  BOOST_TEST(allEchoed(calls, 64));
}

BOOST_AUTO_TEST_CASE(calls_that_wait_share_one_ack) {
  start();
  untilUndisturbed([&] {
    BOOST_TEST(echoes(probe));
    const uint64_t before = server->counters().framesSent;
    auto calls = sendMany([&] { return probe.holdRequest(); }, 30);
    BOOST_TEST(succeeded(finish(calls.back().delivered())));
    return server->counters().framesSent - before == 1;
  });
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_FIXTURE_TEST_SUITE(only_shm, Costs)

BOOST_AUTO_TEST_CASE(bulk_in_a_buffer_takes_one_copy) {
  start();
  sendBulk(true);
  checkPlaced(Mover::Copy, destination);
  BOOST_TEST(server->counters().bytesMapped == kPayloadBytes);
}

BOOST_AUTO_TEST_CASE(bulk_in_other_memory_is_read_straight_from_the_process) {
  serverOptions.shmProcessRead = true;
  start();
  sendBulk(false);
  checkPlaced(Mover::ProcessRead, destination);
  BOOST_TEST(server->counters().bytesProcessRead == kPayloadBytes);
}

BOOST_AUTO_TEST_CASE(bulk_in_other_memory_goes_through_the_ring_while_its_sender_spins,
                     *boost::unit_test::precondition(hasTwoCores)) {
  client = &addNode();
  const auto fetchFrom = [&](Waiting waiting) {
    serverOptions.waiting = waiting;
    const Ref<Probe> sender = connect(*client, startChild(kServer, serverOptions).address);
    // The two run at the same moment only when the machine allows.
    const uint64_t before = client->counters().bytesStaged;
    const TimePoint limit = now() + patience();
    do {
      BOOST_REQUIRE(echoes(sender, kMiB));
    } while (waiting == Waiting::Spin && client->counters().bytesStaged == before && now() < limit);
    return client->counters().bytesStaged - before;
  };
  BOOST_TEST(fetchFrom(Waiting::Sleep) == 0U);
  BOOST_TEST(fetchFrom(Waiting::Spin) > 0U);
}

BOOST_AUTO_TEST_CASE(middling_bulk_goes_through_the_ring_and_lands_without_waiting_anywhere) {
  serverOptions.shmProcessRead = true;
  start();
  std::vector<std::byte> landing;
  actor->onScript = [&](NoteCall call) -> Task<> {
    IncomingBulk bulk = call.bulk(call.params().getBulk());
    (co_await bulk.readInto(landing)).value();
  };
  for (const size_t sizeBytes : {8 * kKiB, 100 * kKiB, 255 * kKiB}) {
    BOOST_TEST_CONTEXT(sizeBytes << " bytes") {
      // Eager fragments need most of the link's credit, which a call returns.
      BOOST_TEST(echoes(probe));
      const std::vector<std::byte> source = pattern(sizeBytes, 1);
      landing = canary(sizeBytes);
      NoteRequest request = probe.scriptRequest();
      request.setBulk(request.attach(source));
      spy.emplace();
      BOOST_TEST(succeeded(finish(request.send())));
      BOOST_TEST(spy->written(Mover::ProcessRead, landing) == 0U);
      BOOST_TEST(spy->writtenOutside(landing) < sizeBytes + 4 * kKiB);
      BOOST_TEST(isPattern(landing, sizeBytes, 1));
    }
  }
}

BOOST_AUTO_TEST_CASE(without_process_reads_it_goes_through_the_ring_and_the_connection_says_why) {
  serverOptions.shmProcessRead = false;
  start();
  sendBulk(false);
  BOOST_TEST(spy->written(Mover::ProcessRead, destination) == 0U);
  BOOST_TEST(spy->writtenOutside(destination) > kPayloadBytes - kOverheadBytes);
  BOOST_TEST(server->counters().bytesStaged == kPayloadBytes);
  BOOST_TEST(contains(server->connections().at(0).reason, "shmProcessRead is off"));
}

BOOST_AUTO_TEST_CASE(large_messages_take_one_copy) {
  clientOptions.shmProcessRead = serverOptions.shmProcessRead = true;
  start();
  checkLargeMessages(Mover::ProcessRead);
}

BOOST_AUTO_TEST_CASE(a_borrowed_buffer_takes_no_copy_and_is_not_reused_until_it_is_released) {
  start();
  SharedBuffer kept;
  actor->onScript = [&](NoteCall call) -> Task<> {
    IncomingBulk bulk = call.bulk(call.params().getBulk());
    kept = (co_await bulk.borrow()).value();
  };
  NoteRequest request = probe.scriptRequest();
  request.setBulk(request.attach(patternBuffer(*client, kPayloadBytes, 1)));
  spy.emplace();
  BOOST_TEST(succeeded(finish(request.send())));
  BOOST_TEST(spy->writtenOutside({}) < kOverheadBytes);
  BOOST_TEST(isPattern(kept.bytes(), kPayloadBytes, 1));
  BOOST_TEST(server->counters().bytesBorrowed == kPayloadBytes);
  BOOST_TEST(client->gauges().bufferBytes == kPayloadBytes);
  kept = {};
  until([&] { return client->gauges().bufferBytes == 0; });
}

BOOST_AUTO_TEST_CASE(nodes_that_poll_make_no_system_call_for_a_call) {
  ChildProcess child(kKernelFreeCaller, {freshAddress()});
  until([&] { return child.ending().has_value(); });
  BOOST_TEST(*child.ending() == 0, "it ended with " << *child.ending() << ": " << child.output());
}

BOOST_AUTO_TEST_CASE(a_wake_up_is_sent_only_to_a_peer_that_is_armed) {
  start();
  const auto wakeUpsFor = [&](size_t count) {
    spy.emplace();
    auto calls = sendMany([&] { return probe.echoRequest(); }, count);
    spinUntil([&] { return calls.back().ready(); });
    return spy->sends;
  };
  wakeUpsFor(1);
  BOOST_TEST(wakeUpsFor(100) == 0U);
  spinUntil([&] { return server->arm(); });
  BOOST_TEST(wakeUpsFor(100) == 1U);
  BOOST_TEST(wakeUpsFor(100) == 0U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
