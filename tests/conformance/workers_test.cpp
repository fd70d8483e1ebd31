// Workers, endpoints and futures: the loop, lifetimes, limits, and how operations end.
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "worker_rig.h"

namespace errand::test {
namespace {

/// Sends each tag message back.
const ChildRole kTagEcho("tag-echo", [](const Arguments& arguments) {
  Worker worker(optionsFrom(arguments));
  say("listening on " + worker.listen(arguments.at(0)));
  for (ByteList bytes(2 * kMiB);;) {
    const TagInfo info = worker.receiveTag({.mask = 0}, bytes).wait().value();
    info.from.sendTag(info.tag, Bytes(bytes).first(info.sizeBytes)).wait().value();
  }
});

/// An operation of each kind that waits for something, and how each of them ended.
struct Waiters {
  Waiters(Worker& worker, const Endpoint& endpoint) {
    const auto record = [this](const auto& result) { endings.push_back(statusOf(result)); };
    endpoint.sendTag(100, {}, {.sync = true}).then(record);
    endpoint.sendTag(100, data).then(record);
    endpoint.push({}, data, {.protocol = Protocol::Eager, .sync = true}).then(record);
    endpoint.pull().then(record);
    worker.receiveTag({.tag = 101, .from = endpoint}, {}).then(record);
  }
  bool ended() const { return endings.size() >= 5; }
  void check(std::string_view words) const {
    BOOST_TEST(endings.size() == 5U);
    for (const Status& ending : endings) BOOST_TEST(failed(ending, ErrorCode::Disconnected, words));
  }

  const ByteList data = ByteList(kMiB);
  std::vector<Status> endings;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(workers, WorkerPair)

BOOST_AUTO_TEST_CASE(wait_blocks_until_another_process_answers_or_dies) {
  ChildProcess child(kTagEcho, withOptions({freshAddress()}, testOptions()));
  until([&] { return child.said("listening on ").has_value(); });
  const Endpoint echo = sender->connect(*child.said("listening on "));
  for (const size_t size : kSizes) {
    const ByteList data = pattern(size, 1);
    ByteList answer(size);
    BOOST_TEST(succeeded(echo.sendTag(size, data).timeout(patience()).wait()));
    BOOST_TEST(succeeded(sender->receiveTag({.tag = size}, answer).timeout(patience()).wait()));
    BOOST_TEST((answer == data));
  }
  child.freeze();
  const Waiters waiters(*sender, echo);
  child.kill();
  until([&] { return waiters.ended(); });
  waiters.check(echo.peerName());
}

BOOST_AUTO_TEST_CASE(wait_sends_off_a_message_that_was_ready_at_once) {
  pause(*sender);
  Future<> sent = out.sendTag(1, {});
  BOOST_TEST(sent.ready());
  BOOST_TEST(sender->gauges().operations + sender->gauges().openSends == 0U);
  BOOST_TEST(succeeded(sent.wait()));
  BOOST_TEST(succeeded(finish(receiver->receiveTag({.tag = 1}, {}))));
}

BOOST_AUTO_TEST_CASE(a_result_is_taken_once_and_a_callback_runs_from_the_loop) {
  Future<TagInfo> received = receiver->receiveTag({}, {});
  BOOST_TEST(failed(thrownBy([&] { (void)received.result(); }), ErrorCode::InvalidArgument, "not ready"));
  int calls = 0;
  Future<> sent = out.sendTag(0, {});
  sent.then([&](const Status&) {
    ++calls;
    throw std::runtime_error("contained");
  });
  expectedCallbackExceptions = 1;
  BOOST_TEST((calls == 0 && !sent.valid()));
  BOOST_TEST(succeeded(finish(received)));
  BOOST_TEST(calls == 1);
  BOOST_TEST(failed(thrownBy([&] { (void)received.wait(); }), ErrorCode::InvalidArgument, "taken"));
}

BOOST_AUTO_TEST_CASE(waiting_inside_a_handler_is_an_error) {
  Status waited, ran;
  receiver->onMessage(0, [&](Message&) {
    waited = receiver->receiveTag({}, {}).wait().status();
    ran = thrownBy([&] { receiver->run(); });
  });
  BOOST_TEST(succeeded(finish(out.send(0, {}, {}, {.sync = true}))));
  BOOST_TEST(failed(waited, ErrorCode::Deadlock));
  BOOST_TEST(failed(ran, ErrorCode::InvalidArgument));
}

BOOST_AUTO_TEST_CASE(set_up_throws_and_operations_return_errors) {
  BOOST_TEST(failed(thrownBy([&] { sender->connect("nowhere"); }), ErrorCode::InvalidArgument, "nowhere"));
  BOOST_TEST(failed(thrownBy([&] { sender->listen("nowhere"); }), ErrorCode::InvalidArgument, "nowhere"));
  BOOST_TEST(failed(thrownBy([] { Worker({.maxWaitingReceives = 0, .readEnvironment = false}); }),
                    ErrorCode::InvalidArgument, "maxWaitingReceives"));
  BOOST_TEST(failed(thrownBy([] { (void)Endpoint().pull(); }), ErrorCode::InvalidArgument, "empty"));

  Worker& gone = addWorker();
  const std::string vacated = gone.listen("unix:@errand-test-vacated-" + std::to_string(getpid()));
  destroy(gone);
  const Endpoint dead = sender->connect(vacated);
  Future<> opened = dead.opened();
  BOOST_TEST(failed(finish(dead.sendTag(0, {})), ErrorCode::Disconnected, Delivery::NotDelivered, vacated));
  BOOST_TEST(failed(finish(opened), ErrorCode::Disconnected));
  BOOST_TEST(failed(dead.sendTag(0, {}).result(), ErrorCode::Disconnected, Delivery::NotDelivered));
  BOOST_TEST(failed(dead.status(), ErrorCode::Disconnected));
}

BOOST_AUTO_TEST_CASE(callbacks_tell_of_a_peer_before_its_first_message_and_after_its_last) {
  std::string events;
  receiver->onAccept([&](const Endpoint&) { events += "accept "; });
  receiver->onMessage(0, [&](Message&) { events += "message "; });
  receiver->onClose(
      [&](const Endpoint& endpoint, const Error&) { events += endpoint.status() ? "open" : "close"; });
  const Endpoint second = sender->connect(address);
  for (int i = 0; i < 2; ++i) BOOST_TEST(succeeded(second.send(0, {}, {}, {.copy = true}).result()));
  BOOST_TEST(succeeded(finish(second.close())));
  until([&] { return events.ends_with("close"); });
  BOOST_TEST(events == "accept message message close");
  BOOST_TEST((receiver->endpoints() == std::vector{in} && second.id() != out.id()));
}

BOOST_AUTO_TEST_CASE(a_worker_can_send_to_itself) {
  const Endpoint self = sender->connectToSelf();
  for (const size_t size : kSizes) {
    const ByteList data = pattern(size, 1);
    ByteList into(size);
    Future<> sent = self.sendTag(1, data, {.sync = true});
    BOOST_TEST((finish(sender->receiveTag({.tag = 1}, into))->from == self && into == data));
    BOOST_TEST(succeeded(finish(sent)));
  }
}

BOOST_AUTO_TEST_CASE(close_lets_sends_finish_and_takes_no_more) {
  const ByteList data = pattern(kMiB, 1);
  ByteList into(kMiB);
  Future<TagInfo> received = receiver->receiveTag({}, into);
  Future<> sent = out.sendTag(0, data);
  Future<> closed = out.close();
  BOOST_TEST(failed(out.sendTag(0, {}).result(), ErrorCode::Disconnected, Delivery::NotDelivered, "closing"));
  BOOST_TEST(succeeded(finish(closed)));
  BOOST_TEST(succeeded(sent.result()));
  BOOST_TEST((succeeded(received.result()) && into == data));
  BOOST_TEST(succeeded(in.close().result()));
}

BOOST_FIXTURE_TEST_CASE(close_needs_no_help_and_says_if_messages_may_be_lost, WorkerRig) {
  senderOptions.graceTime = scaled(20ms);
  start();
  pause(*receiver);
  BOOST_TEST(succeeded(out.send(0, {}, {}).result()));
  BOOST_TEST(failed(finish(out.close()), ErrorCode::Disconnected, Delivery::Unknown, "may have been lost"));
}

BOOST_AUTO_TEST_CASE(an_abort_ends_the_operations_of_that_endpoint_on_both_sides) {
  const auto [secondOut, secondIn] = connect(*sender);
  Future<Message> spared = secondIn.pull();
  const Waiters here(*sender, out);
  Future<TagInfo> there = receiver->receiveTag({.tag = 101, .from = in}, {});
  settle();
  Message claimed = receiver->claimTag({.tag = 100}).value();
  Message large = receiver->claimTag({.tag = 100}).value();
  in.pull().result()->refuse(Error(ErrorCode::Disconnected, "aborted early"));
  settle();
  out.abort();
  until([&] { return here.ended(); });
  here.check("aborted");
  BOOST_TEST(failed(finish(there), ErrorCode::Disconnected));
  BOOST_TEST(succeeded(claimed.keep().result()));
  BOOST_TEST(failed(large.keep().result(), ErrorCode::Disconnected));
  BOOST_TEST(!spared.ready());
}

BOOST_FIXTURE_TEST_CASE(a_peer_that_is_awaited_and_frozen_is_noticed, WorkerRig) {
  receiverOptions.peerTimeout = scaled(50ms);
  start();
  pause(*sender);
  BOOST_TEST(failed(finish(receiver->receiveTag({.from = in}, {})), ErrorCode::Disconnected, "peerTimeout"));
}

BOOST_AUTO_TEST_CASE(nothing_is_read_from_the_memory_of_a_dropped_send) {
  for (const Protocol protocol : kProtocols) {
    if (!out.status() || !in.status()) std::tie(out, in) = connect(*sender);
    ByteList data = pattern(2 * kMiB, 1);
    ByteList into(data.size());
    Future<> sent = out.sendTag(0, data, {.protocol = protocol});
    until([&] { return receiver->probeTag({}).has_value(); });
    Future<TagInfo> received = receiver->receiveTag({}, into);
    sent = {};
    fillCanary(data);
    if (finish(received)) BOOST_TEST(isPattern(into, into.size(), 1));
  }
}

BOOST_AUTO_TEST_CASE(nothing_is_written_to_the_memory_of_a_dropped_receive) {
  const ByteList data = pattern(2 * kMiB, 1);
  ByteList into(data.size());
  Future<> sent = out.sendTag(0, data);
  until([&] { return receiver->probeTag({}).has_value(); });
  (void)receiver->receiveTag({}, into);
  fillCanary(into);
  BOOST_TEST(!finish(sent).ok());
  until([&] { return sender->gauges().openSends == 0; });
  BOOST_TEST(isCanary(into));
}

BOOST_AUTO_TEST_CASE(a_timeout_ends_a_send_without_the_peer_and_spares_the_connection) {
  pause(*receiver);
  BOOST_TEST(failed(finish(out.sendTag(0, {}, {.sync = true}).timeout(1ms)), ErrorCode::DeadlineExceeded,
                    Delivery::Unknown));
  resume(*receiver);
  const ByteList data(kMiB);
  BOOST_TEST(failed(finish(out.sendTag(0, data).timeout(1ms)), ErrorCode::DeadlineExceeded));
  settle();
  BOOST_TEST(!receiver->probeTag({}));
}

BOOST_FIXTURE_TEST_CASE(the_send_queue_is_bounded_and_a_queued_send_can_be_cancelled, WorkerRig) {
  senderOptions.maxQueuedCalls = 3;
  senderOptions.maxQueuedBytes = kKiB;
  start();
  const Endpoint opening = sender->connect(address);
  ByteList data = pattern(600, 1);
  BOOST_TEST(succeeded(opening.sendTag(1, data, {.copy = true}).result()));
  fillCanary(data);
  BOOST_TEST(failed(opening.sendTag(9, data).result(), ErrorCode::Overloaded, "maxQueuedBytes"));
  Future<> cancelled = opening.sendTag(2, {});
  Future<> last = opening.sendTag(3, {});
  BOOST_TEST(failed(opening.sendTag(9, {}).result(), ErrorCode::Overloaded, Delivery::NotDelivered,
                    "maxQueuedCalls"));
  BOOST_TEST(sender->gauges().queuedSends == 3U);
  cancelled.cancel();
  BOOST_TEST(failed(cancelled.result(), ErrorCode::Cancelled, Delivery::NotDelivered));
  BOOST_TEST(finish(receiver->receiveTag({.mask = 0}, data))->tag == 1U);
  BOOST_TEST(isPattern(data, 600, 1));
  BOOST_TEST(finish(receiver->receiveTag({.mask = 0}, {}))->tag == 3U);
}

BOOST_FIXTURE_TEST_CASE(a_payload_beyond_the_peers_limit_fails_by_name_even_as_a_copy, WorkerRig) {
  receiverOptions.maxBulkBytes = kKiB;
  start();
  const ByteList data(kKiB + 1);
  BOOST_TEST(failed(out.sendTag(0, data).result(), ErrorCode::TooLarge, "maxBulkBytes"));
  BOOST_TEST(failed(out.sendTag(0, data, {.copy = true}).result(), ErrorCode::TooLarge, "maxBulkBytes"));
  Status loss;
  sender->onLoss([&](const Endpoint&, const Error& error) { loss = error; });
  BOOST_TEST(succeeded(sender->connect(address).sendTag(0, data, {.copy = true}).result()));
  until([&] { return !loss; });
  BOOST_TEST(failed(loss, ErrorCode::TooLarge, Delivery::NotDelivered, "maxBulkBytes"));
}

BOOST_AUTO_TEST_CASE(handles_outlive_their_worker) {
  const ByteList data = pattern(64, 1);
  BOOST_TEST(succeeded(in.push(data, data).result()));
  BOOST_TEST(succeeded(in.sendTag(5, data).result()));
  Message message = finish(out.pull()).value();
  const Waiters waiters(*sender, out);
  Future<TagInfo> held = sender->receiveTag({.tag = 6}, {});
  destroy(*sender);
  waiters.check("the worker was destroyed");
  BOOST_TEST(failed(held.wait(), ErrorCode::Cancelled, "the worker was destroyed"));
  Status sent;
  out.sendTag(0, {}).then([&](Status status) { sent = status; });
  BOOST_TEST(failed(sent, ErrorCode::Disconnected, Delivery::NotDelivered));
  uint64_t reportedBytes = 0;
  const ReceiveOptions options{.onFragment = [&](uint64_t, uint64_t size) { reportedBytes += size; }};
  BOOST_TEST(isPattern(message.keep(options).wait()->bytes(), 64, 1));
  BOOST_TEST(reportedBytes == 64U);
  BOOST_TEST(isPattern(message.header(), 64, 1));
}

BOOST_AUTO_TEST_CASE(a_worker_can_be_destroyed_in_its_handler_or_callback) {
  int handled = 0;
  receiver->onMessage(0, [&](Message&) {
    ++handled;
    destroy(*receiver);
  });
  Status ending;
  receiver->receiveTag({}, {}).then([&](const Result<TagInfo>& result) { ending = result.status(); });
  BOOST_TEST(succeeded(out.send(0, {}, {}).result()));
  Status second;
  out.send(0, {}, {}, {.sync = true}).then([&](Status status) {
    second = status;
    destroy(*sender);
  });
  until([&] { return !second; });
  BOOST_TEST(handled == 1);
  BOOST_TEST(failed(ending, ErrorCode::Cancelled));
  BOOST_TEST(failed(second, ErrorCode::Disconnected, Delivery::NotDelivered));
}

BOOST_AUTO_TEST_CASE(a_handler_can_abort_its_endpoint_and_still_decide) {
  for (const Protocol protocol : kProtocols) {
    std::tie(out, in) = connect(*sender);
    Future<Buffer> kept;
    receiver->onMessage(0, [&](Message& message) {
      message.endpoint().abort();
      kept = message.keep();
    });
    const ByteList data(kMiB);
    BOOST_TEST(
        failed(finish(out.send(0, {}, data, {.protocol = protocol, .sync = true})), ErrorCode::Disconnected));
    BOOST_TEST(failed(kept.result(), ErrorCode::Disconnected));
  }
}

BOOST_AUTO_TEST_CASE(a_message_whose_handler_aborts_is_not_reported_as_accepted) {
  receiver->onMessage(0, [](Message& message) {
    message.endpoint().abort();
    message.refuse(Error(ErrorCode::Failed, "too late to say"));
  });
  BOOST_TEST(failed(finish(out.send(0, {}, {}, {.sync = true})), ErrorCode::Disconnected, Delivery::Unknown));
}

BOOST_AUTO_TEST_CASE(a_forked_child_is_harmless) {
  const ByteList data = pattern(kMiB, 1);
  Future<> sent = out.push({}, data);
  std::optional<Message> message = finish(in.pull()).value();
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = !out.sendTag(0, {}).wait() && !out.close().wait() && !message->keep().wait() &&
                         !receiver->receiveTag({}, {}).wait() && !thrownBy([&] { sender->progress(); });
    out.abort();
    sent = {};
    message.reset();
    destroy(*sender);
    destroy(*receiver);
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  BOOST_REQUIRE(waitpid(child, &status, 0) == child);
  BOOST_TEST(status == 0);
  BOOST_TEST(isPattern(finish(message->keep())->bytes(), kMiB, 1));
  BOOST_TEST(succeeded(finish(sent)));
  BOOST_TEST(!receiver->probeTag({}));
}

BOOST_AUTO_TEST_CASE(other_threads_submit_work_and_stop_the_loop) {
  std::vector<int> done[2];
  std::atomic<int> refused = 0;
  const auto submitAll = [&](std::vector<int>& to) {
    for (int i = 0; i < 1000; ++i) refused += sender->submit([&to, i] { to.push_back(i); }) ? 0 : 1;
  };
  std::jthread first([&] { submitAll(done[0]); }), second([&] { submitAll(done[1]); });
  BOOST_TEST(sender->runUntil([&] { return done[0].size() + done[1].size() == 2000; }, patience()));
  BOOST_TEST((refused == 0 && std::ranges::is_sorted(done[0]) && std::ranges::is_sorted(done[1])));
  const std::jthread stopper([&] { sender->stop(); });
  sender->run();
  BOOST_TEST(!sender->runUntil([] { return false; }, 1ms));
}

BOOST_FIXTURE_TEST_CASE(submitted_work_wakes_a_host_and_is_bounded_and_always_runs, WorkerRig) {
  senderOptions.maxQueuedCalls = 2;
  Worker& worker = addWorker(senderOptions);
  while (worker.progress() || !worker.arm()) continue;
  pollfd readable{worker.descriptor(), POLLIN, 0};
  BOOST_TEST(poll(&readable, 1, 0) == 0);
  int ran = 0;
  for (int i = 0; i < 2; ++i) BOOST_TEST(succeeded(worker.submit([&] { ++ran; })));
  BOOST_TEST(poll(&readable, 1, 0) == 1);
  BOOST_TEST(failed(worker.submit([&] { ++ran; }), ErrorCode::Overloaded, "maxQueuedCalls"));
  destroy(worker);
  BOOST_TEST(ran == 2);
}

BOOST_FIXTURE_TEST_CASE(the_trace_shows_every_frame_and_only_when_asked, WorkerRig) {
  std::string trace, untraced;
  senderOptions.traceFrames = true;
  senderOptions.log = [&](LogLevel, std::string_view line) { trace.append(line).append("\n"); };
  receiverOptions.log = [&](LogLevel, std::string_view line) { untraced += line; };
  start();
  BOOST_TEST(contains(trace, "to " + address + ": Hello versions="));
  BOOST_TEST(contains(trace, "from " + address + ": Welcome"));
  trace.clear();
  const Counters before = sender->counters();
  ByteList data(300);
  BOOST_TEST(!finish(out.send(7, Bytes(data).first(5), data, {.sync = true})).ok());
  Future<TagInfo> received = receiver->receiveTag({}, data);
  const ByteList piece(100);
  const Bytes pieces[] = {piece, piece};
  BOOST_TEST(succeeded(finish(out.sendTag(0, pieces, {.protocol = Protocol::Rendezvous}))));
  for (const char* words :
       {"Message id=7 sync header=5 payload=300 ", "Refuse message=1 Unimplemented: the peer has no",
        "Message handler=32 sync header=8 payload=200 rendezvous", "CTS message=2 part=0 from=0 upTo=200",
        "Chunk message=2 part=0 offset=0", "FIN message=2"})
    BOOST_TEST(contains(trace, words));
  const Counters& after = sender->counters();
  BOOST_TEST(static_cast<uint64_t>(std::ranges::count(trace, '\n')) ==
             after.framesSent + after.framesReceived - before.framesSent - before.framesReceived);
  BOOST_TEST(untraced.find("Message") == untraced.npos);
  destroy(*sender);
  destroy(*receiver);
}

BOOST_FIXTURE_TEST_CASE(a_log_that_throws_disturbs_nothing, WorkerRig) {
  senderOptions.traceFrames = true;
  senderOptions.log = [](LogLevel, std::string_view) { throw std::runtime_error("the disk is full"); };
  start();
  BOOST_TEST(succeeded(out.sendTag(1, {}).result()));
  BOOST_TEST(succeeded(finish(receiver->receiveTag({.tag = 1}, {}))));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
