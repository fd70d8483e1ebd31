// A cancellation that comes at each named stage of a transfer.
#include <thread>

#include "spy.h"
#include "steps.h"

namespace errand::test {
namespace {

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

  std::optional<IncomingBulk> offered;

 private:
  /// False if the call ended before it came to `stage`.
  bool cut(Stage stage, Duration timeout, ErrorCode cause) {
    // With timers due, one `progress` can make four reads of 4 MiB over shared memory.
    const size_t sizeBytes = cappedBytes((stage == Stage::InTransfer ? 17 : 9) * kMiB);
    std::vector<std::byte> source = pattern(sizeBytes, 1);
    std::vector<std::byte> landing = canary(sizeBytes);
    PendingNote ahead = stage == Stage::Queued ? hold() : PendingNote();
    NoteRequest request = probe.scriptRequest();
    request.setBulk(request.attach(source));
    PendingNote call = request.timeout(timeout).send();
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
    // An RDMA device may read it all between two looks.
    if (reached && stage == Stage::InTransfer && server->counters().bytesRdmaRead == 0)
      BOOST_TEST(!read.ready());
    if (cause == ErrorCode::Cancelled) call.cancel();
    if (cause == ErrorCode::DeadlineExceeded) std::this_thread::sleep_until(sent + timeout);
    // The server gets no turn before the canary is in place, unless the transport needs its agreement.
    for (int turns = 0; turns < 3; ++turns) client->progress();
    BOOST_TEST(failed(finish(call), cause));
    fillCanary(source);

    if (offered && !read.valid()) read = offered->readInto(landing);
    if (read.valid() && finish(read)) BOOST_TEST(isPattern(landing, sizeBytes, 1));
    ahead = {};
    BOOST_TEST(echoes(probe));
    offered.reset();
    untilAtRest();
    return reached;
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(cancellation, Stages)

BOOST_AUTO_TEST_CASE(a_cancel_when_queued_announced_in_transfer_or_awaiting_the_ack) {
  cutAtEach(ErrorCode::Cancelled);
}
BOOST_AUTO_TEST_CASE(a_deadline_when_queued_announced_in_transfer_or_awaiting_the_ack) {
  cutAtEach(ErrorCode::DeadlineExceeded);
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE(only_shm)

BOOST_FIXTURE_TEST_CASE(nothing_is_accepted_from_memory_that_is_handed_back_during_the_copy, Stages) {
  std::vector<std::byte> source = pattern(kMiB, 1);  // One read.
  std::vector<std::byte> landing(source.size());
  NoteRequest request = probe.scriptRequest();
  request.setBulk(request.attach(source));
  PendingNote call = request.send();
  until([&] { return offered.has_value(); });

  // The reader has seen the offer stand, and must not hear of its end before it has judged the copy.
  pause(*client);
  Spy spy;
  spy.beforeProcessRead = [&] {
    call = {};
    fillCanary(source);
  };
  BOOST_TEST(failed(finish(offered->readInto(landing)), ErrorCode::Cancelled));
  BOOST_TEST(isCanary(landing));
  offered.reset();
  resume(*client);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
