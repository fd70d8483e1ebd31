// Deadlines and cancellation in every state, and what becomes of memory that was lent.
#include <thread>

#include "steps.h"

namespace errand::test {
namespace {

enum class Cut { Cancel, Drop, Deadline, ServerGone, ClientGone };

struct CallShape {
  size_t dataBytes;
  size_t bulkBytes;
};

/// Makes the same call again and again, and cuts it short one step later each time. The handler reads the
/// bulk field into memory of its own and returns it, and the caller names a destination for that.
struct Sweep : Rig {
  void run(Cut cut) {
    for (const CallShape each :
         {CallShape{64, 0}, {100 * kKiB, 0}, {kMiB + kMiB / 2, 0}, {0, 600 * kKiB}, {0, 2 * kMiB}}) {
      shape = each;
      renew();
      PendingNote whole = send(kForever);
      const size_t steps = advance(whole, SIZE_MAX);
      BOOST_REQUIRE(succeeded(whole.wait()));
      for (size_t step = 0; step < steps; step = nextStep(step)) {
        BOOST_TEST_CONTEXT("data " << shape.dataBytes << ", bulk " << shape.bulkBytes << ", step " << step) {
          cutShort(cut, step);
        }
      }
    }
    BOOST_TEST(cutCalls > 0);
  }

 private:
  void cutShort(Cut cut, size_t step) {
    const Duration timeout = cut == Cut::Deadline ? scaled(8ms) : kForever;
    PendingNote call = send(timeout);
    const TimePoint sent = now();
    advance(call, step);
    if (cut == Cut::Cancel) call.cancel();
    if (cut == Cut::Drop) call = {};
    if (cut == Cut::Deadline) std::this_thread::sleep_until(sent + timeout);
    if (cut == Cut::ServerGone) destroy(*std::exchange(server, nullptr));
    if (cut == Cut::ClientGone) destroy(*std::exchange(client, nullptr));

    Status status = Error(ErrorCode::Cancelled, "dropped", Delivery::Unknown);
    if (call.valid()) {
      const Result<NoteReply> reply = finish(call);
      status = reply.status();
      if (reply)
        BOOST_TEST((isNote(*reply, tag, shape.dataBytes) && isPattern(destination, shape.bulkBytes, tag)));
    }
    fillCanary(source);
    fillCanary(destination);
    if (cut == Cut::ClientGone) until([&] { return server->gauges().connections == 0; });
    renew();
    untilAtRest();

    BOOST_TEST(isCanary(destination));
    BOOST_TEST(isCanary(handlersMemory));
    BOOST_TEST(!acceptedDamage);
    BOOST_TEST(runs <= (!status && status.error().delivery() == Delivery::NotDelivered ? 0 : 1));
    if (status) return;
    ++cutCalls;
    // A server that goes may first answer that its handler was cancelled.
    const bool lost = cut == Cut::ServerGone && status.error().code() == ErrorCode::Disconnected;
    if (!lost)
      BOOST_TEST(failed(status, cut == Cut::Deadline ? ErrorCode::DeadlineExceeded : ErrorCode::Cancelled));
    if (cut == Cut::Cancel || cut == Cut::Deadline) BOOST_TEST(!contains(logged, " ended: "));
  }

  /// Replaces a node that has gone, and makes sure that calls get through.
  void renew() {
    if (server == nullptr) {
      server = &addNode();
      actor = server->spawn<Prober>();
      actor->onScript = [this](NoteCall call) { return handle(std::move(call)); };
      server->publish("probe", actor);
      address = server->listen(freshAddress());
    }
    logTo(clientOptions, logged);
    if (client == nullptr) client = &addNode(clientOptions);
    probe = client->connect<Probe>(address + "/probe");
    untilEchoes(probe);
  }

  PendingNote send(Duration timeout) {
    runs = 0;
    source = pattern(shape.bulkBytes, ++tag);
    destination = canary(shape.bulkBytes);
    handlersMemory = canary(shape.bulkBytes);
    NoteRequest request = noted(probe.scriptRequest(), tag, shape.dataBytes);
    if (shape.bulkBytes > 0) {
      request.setBulk(request.attach(source));
      request.receiveInto(&Note::Reader::getBulk, destination);
    }
    return request.timeout(timeout).send();
  }

  size_t advance(const PendingNote& call, size_t steps) {
    return takeSteps(*client, *server, steps, [&] { return call.ready(); });
  }

  Task<> handle(NoteCall call) {
    ++runs;
    acceptedDamage |= !isNote(call.params(), tag, shape.dataBytes);
    IncomingBulk bulk = call.bulk(call.params().getBulk());
    const Status read = co_await bulk.readInto(handlersMemory);
    acceptedDamage |= read && !isPattern(handlersMemory, shape.bulkBytes, tag);
    fillCanary(handlersMemory);
    read.value();
    call.results().setTag(tag);
    call.results().setData(call.params().getData());
    if (shape.bulkBytes > 0 && server != nullptr)
      call.results().setBulk(call.attach(patternBuffer(*server, shape.bulkBytes, tag)));
  }

  CallShape shape{};
  uint64_t tag = 0;
  int runs = 0;
  int cutCalls = 0;
  bool acceptedDamage = false;
  std::vector<std::byte> source, destination, handlersMemory;
};

/// The actor passes `script` on to a `hold` of a third node.
struct Chain : Pair {
  void setup() {
    start();
    Node& third = addNode();
    far = third.spawn<Prober>();
    third.publish("probe", far);
    toFar = connect(*server, third.listen(freshAddress()));
  }
  Local<Prober> far;
  Ref<Probe> toFar;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(cancellation, Pair)

BOOST_FIXTURE_TEST_CASE(cancelling_at_any_step_is_safe_and_keeps_the_connection, Sweep) { run(Cut::Cancel); }
BOOST_FIXTURE_TEST_CASE(a_deadline_at_any_step_is_safe_and_keeps_the_connection, Sweep) {
  run(Cut::Deadline);
}
BOOST_FIXTURE_TEST_CASE(dropping_at_any_step_frees_lent_memory_at_once, Sweep) { run(Cut::Drop); }
BOOST_FIXTURE_TEST_CASE(destroying_the_server_at_any_step_is_safe, Sweep) { run(Cut::ServerGone); }
BOOST_FIXTURE_TEST_CASE(destroying_the_client_at_any_step_is_safe, Sweep) { run(Cut::ClientGone); }

BOOST_FIXTURE_TEST_CASE(a_call_that_waits_for_its_connection_ends_as_not_delivered, Rig) {
  startApart();
  pause(*server);
  probe = client->connect<Probe>(address + "/probe");
  PendingNote cancelled = probe.echoRequest().send();
  cancelled.cancel();
  BOOST_TEST(failed(finish(cancelled), ErrorCode::Cancelled, Delivery::NotDelivered));
  BOOST_TEST(failed(finish(probe.echoRequest().timeout(2ms).send()), ErrorCode::DeadlineExceeded,
                    Delivery::NotDelivered));
  resume(*server);
  BOOST_TEST(echoes(probe));
  BOOST_TEST(actor->started.size() == 1U);
}

BOOST_FIXTURE_TEST_CASE(a_call_that_waits_for_its_window_ends_as_not_delivered, Rig) {
  serverOptions.windowCalls = 1;
  start();
  PendingNote first = hold(0);
  PendingNote cancelled = noted(probe.echoRequest(), 8).send();
  PendingNote late = noted(probe.echoRequest(), 9).timeout(2ms).send();
  PendingNote last = noted(probe.echoRequest(), 1).send();
  cancelled.cancel();
  BOOST_TEST(failed(finish(cancelled), ErrorCode::Cancelled, Delivery::NotDelivered));
  BOOST_TEST(failed(finish(late), ErrorCode::DeadlineExceeded, Delivery::NotDelivered));
  actor->releaseAll();
  BOOST_TEST(succeeded(finish(last)));
  BOOST_TEST(actor->started == firstTags(2));
}

BOOST_AUTO_TEST_CASE(a_call_on_owned_buffers_ends_at_once_with_no_word_from_the_peer) {
  pause(*server);
  NoteRequest request = noted(probe.mirrorRequest(), 1, kMiB);
  request.setBulk(request.attach(patternBuffer(*client, kMiB, 1)));
  PendingNote cancelled = request.send();
  turn();
  cancelled.cancel();
  BOOST_REQUIRE(cancelled.ready());
  BOOST_TEST(failed(cancelled.wait(), ErrorCode::Cancelled, Delivery::Unknown));
  PendingNote late = probe.echoRequest().timeout(2ms).send();
  DeliveryEvent delivered = late.delivered();
  BOOST_TEST(failed(finish(late), ErrorCode::DeadlineExceeded, Delivery::Unknown));
  BOOST_TEST(failed(finish(delivered), ErrorCode::DeadlineExceeded, Delivery::Unknown));
  resume(*server);
  BOOST_TEST(echoes(probe));
}

BOOST_FIXTURE_TEST_CASE(lent_memory_comes_back_from_a_stalled_peer_and_is_not_read_later, Rig) {
  clientOptions.graceTime = scaled(50ms);
  start();
  std::optional<IncomingBulk> offered;
  actor->onScript = [&](NoteCall call) -> Task<> {
    offered = call.bulk(call.params().getBulk());
    (void)co_await sleep(kForever);
  };
  auto source = pattern(2 * kMiB, 1);
  NoteRequest request = probe.scriptRequest();
  request.setBulk(request.attach(source));
  PendingNote call = request.send();
  until([&] { return offered.has_value(); });
  pause(*server);
  call.cancel();
  BOOST_TEST(failed(finish(call), ErrorCode::Cancelled));
  fillCanary(source);

  // The server starts to read before it has heard anything.
  Pending<Buffer> read = offered->read();
  resume(*server);
  BOOST_TEST(!finish(read).ok());
  untilEchoes(probe);
}

BOOST_AUTO_TEST_CASE(a_call_in_the_mailbox_never_starts) {
  PendingNote first = hold(0);
  PendingNote cancelled = noted(probe.echoRequest(), 8).send();
  BOOST_TEST(succeeded(finish(cancelled.delivered())));
  cancelled.cancel();
  BOOST_TEST(failed(finish(cancelled), ErrorCode::Cancelled, Delivery::Delivered));
  BOOST_TEST(failed(finish(noted(probe.echoRequest(), 9).timeout(5ms).send()), ErrorCode::DeadlineExceeded));
  until([&] { return client->gauges().outgoingCalls == 1; });
  actor->releaseAll();
  BOOST_TEST(succeeded(finish(first)));
  BOOST_TEST(actor->started == Tags{0});
}

BOOST_AUTO_TEST_CASE(a_cancelled_handler_runs_on_with_its_parameters_and_every_await_fails) {
  bool ended = false;
  actor->onScript = [&](NoteCall call) -> Task<> {
    BOOST_TEST(!call.cancelled());
    const Status first = co_await sleep(kForever);
    const Status second = co_await sleep(kForever);
    BOOST_TEST(failed(first, ErrorCode::Cancelled, "the caller cancelled it"));
    BOOST_TEST(failed(second, ErrorCode::Cancelled));
    BOOST_TEST(call.cancelled());
    BOOST_TEST(isNote(call.params(), 1, kMiB));
    ended = true;
  };
  PendingNote call = noted(probe.scriptRequest(), 1, kMiB).send();
  until([&] { return !actor->started.empty(); });
  call = {};
  until([&] { return ended; });
}

BOOST_AUTO_TEST_CASE(the_deadline_reaches_the_handler_with_no_help_from_the_caller) {
  // On a busy machine, a short deadline can pass before the handler starts.
  for (Duration timeout = scaled(20ms); actor->interruptions.empty(); timeout *= 2) {
    const TimePoint began = now();
    const uint64_t framesBefore = server->counters().framesReceived;
    PendingNote call = probe.holdRequest().timeout(timeout).send();
    client->progress();
    pause(*client);
    until([&] { return server->counters().framesReceived > framesBefore && now() > began + timeout; });
    until([&] { return server->gauges().incomingCalls == 0; });
    resume(*client);
    BOOST_TEST(failed(finish(call), ErrorCode::DeadlineExceeded));
  }
  BOOST_TEST(actor->interruptions.at(0).code() == ErrorCode::DeadlineExceeded);
}

BOOST_FIXTURE_TEST_CASE(a_deadline_comes_from_the_request_the_method_or_the_options, Rig) {
  clientOptions.callTimeout = 10ms;
  start();
  const TimePoint began = now();
  PendingNote patient = probe.holdAsideRequest().timeout(kForever).send();
  BOOST_TEST(failed(finish(probe.holdRequest().send()), ErrorCode::DeadlineExceeded));
  BOOST_TEST((now() - began >= 10ms));
  BOOST_TEST(failed(finish(probe.hastyRequest().send()), ErrorCode::DeadlineExceeded));
  BOOST_TEST((now() - began >= 30ms));
  const TimePoint deadline = now() + 15ms;
  BOOST_TEST(failed(finish(probe.holdRequest().deadline(deadline).send()), ErrorCode::DeadlineExceeded));
  BOOST_TEST((now() >= deadline));
  BOOST_TEST(failed(finish(probe.holdRequest().deadline(began).send()), ErrorCode::DeadlineExceeded,
                    Delivery::NotDelivered));
  actor->releaseAll();
  BOOST_TEST(succeeded(finish(patient)));
}

BOOST_FIXTURE_TEST_CASE(cancellation_passes_to_nested_calls, Chain) {
  actor->onScript = [&](NoteCall) -> Task<> { (void)co_await toFar.holdRequest().send(); };
  PendingNote call = probe.scriptRequest().send();
  until([&] { return far->holding() == 1; });
  call.cancel();
  until([&] { return far->holding() == 0; });
  BOOST_TEST(far->interruptions.at(0).code() == ErrorCode::Cancelled);
}

BOOST_FIXTURE_TEST_CASE(the_deadline_passes_to_nested_calls_unless_they_are_independent, Chain) {
  std::vector<Duration> allowed;
  far->onScript = [&](NoteCall call) -> Task<> {
    allowed.push_back(call.deadline() - now());
    return {};
  };
  const auto fromTask = [&]() -> Task<> { (co_await toFar.scriptRequest().timeout(1000h).send()).value(); };
  actor->onScript = [&](NoteCall) -> Task<> {
    (co_await toFar.scriptRequest().send()).value();
    co_await fromTask();
    Pending<void> started = server->start(fromTask());
    (co_await started).value();
    (co_await toFar.scriptRequest().independent().timeout(1000h).send()).value();
  };
  BOOST_TEST(succeeded(finish(probe.scriptRequest().timeout(100h).send())));
  BOOST_REQUIRE(allowed.size() == 4U);
  for (const int i : {0, 1, 2}) BOOST_TEST((allowed[i] > 99h && allowed[i] < 101h), "nested call " << i);
  BOOST_TEST((allowed[3] > 999h));
}

BOOST_FIXTURE_TEST_CASE(a_cancelled_handler_can_still_clean_up_with_an_independent_call, Chain) {
  bool ended = false;
  actor->onScript = [&](NoteCall) -> Task<> {
    (void)co_await sleep(kForever);
    const Result<NoteReply> tied = co_await toFar.echoRequest().send();
    BOOST_TEST(failed(tied, ErrorCode::Cancelled, Delivery::NotDelivered));
    const Result<NoteReply> independent = co_await toFar.echoRequest().independent().send();
    BOOST_TEST(succeeded(independent));
    auto both = whenAll(toFar.echoRequest().independent().send(), toFar.echoRequest().independent().send());
    const auto results = co_await both;
    BOOST_TEST(succeeded(std::get<1>(*results)));
    auto mixed = whenAll(toFar.echoRequest().independent().send(), sleep(kForever));
    const auto outcomes = co_await mixed;
    BOOST_TEST(succeeded(std::get<0>(*outcomes)));
    BOOST_TEST(failed(std::get<1>(*outcomes), ErrorCode::Cancelled));
    ended = true;
  };
  PendingNote call = probe.scriptRequest().send();
  until([&] { return !actor->started.empty(); });
  call.cancel();
  until([&] { return ended; });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
