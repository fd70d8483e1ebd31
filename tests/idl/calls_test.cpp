// Ordinary methods, annotations, and versions of a schema.
#define BOOST_TEST_MODULE idl
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "ledger.errand.h"
#include "plain.errand.h"
#include "two_nodes.h"

namespace {

using namespace idl::plain;
using namespace std::chrono_literals;
using errand::ErrorCode;
using errand::Task;

struct Painter final : CanvasActor {
  Task<> add(AddCall call) override {
    call.results().setSum(call.params().getA() + call.params().getB());
    co_return;
  }
  Task<> flip(FlipCall call) override {
    call.results().setX(call.params().getY() + traced);
    co_return;
  }
  Task<> paint(PaintCall call) override {
    const auto pixels = co_await call.bulk(call.params().getPixels()).read();
    call.results().setCount(pixels->size());
  }
  Task<> trace(TraceCall call) override {
    traced += call.params().getPoint().getX();
    co_return;
  }
  int traced = 0;
};

/// Its handlers run until they are cancelled.
struct Keeper final : OpenGateActor {
  Task<> enter(EnterCall call) override { return stay(call); }
  Task<> enterAlone(EnterAloneCall call) override { return stay(call); }
  Task<> enterBriefly(EnterBrieflyCall call) override { return stay(call); }
  Task<> pass(PassCall call) override { return stay(call); }

  Task<> stay(errand::AnyCall call) {
    deadlines.push_back(call.deadline());
    (void)co_await errand::sleep(1h);
  }
  std::vector<errand::TimePoint> deadlines;
};

struct NewLedger final : LedgerActor {
  Task<> append(AppendCall call) override {
    entries.push_back(call.params().getEntry());
    call.results().setCount(call.params().getCopies());
    call.results().setNote("the old peer cannot see this");
    co_return;
  }
  std::vector<std::string> entries;
};

class OldPeer : errand::detail::Immovable {
 public:
  explicit OldPeer(std::string reference) {
    std::string program = OLD_PEER;
    char* arguments[] = {program.data(), reference.data(), nullptr};
    BOOST_REQUIRE(posix_spawn(&pid_, program.c_str(), nullptr, nullptr, arguments, environ) == 0);
  }
  ~OldPeer() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

 private:
  pid_t pid_ = 0;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(calls, TwoNodes)

BOOST_AUTO_TEST_CASE(parameters_and_results_cross_the_connection) {
  auto add = serve<Painter>().addRequest();
  add.setA(40);
  add.setB(2);
  BOOST_TEST(call(add)->getSum() == 42);
}

BOOST_AUTO_TEST_CASE(streams_and_struct_parameters_work) {
  const auto canvas = serve<Painter>();
  errand::Request<Canvas::TraceParams, capnp::StreamResult> trace = canvas.traceRequest();
  trace.initPoint().setX(100);
  BOOST_TEST(call(trace).ok());
  errand::Request<Point, Point> flip = canvas.flipRequest();
  flip.setY(5);
  BOOST_TEST(call(flip)->getX() == 105);
}

BOOST_AUTO_TEST_CASE(a_bulk_field_names_its_attachment) {
  const std::vector<std::byte> unused(10);
  const std::vector<std::byte> pixels(300'000);
  auto paint = serve<Painter>().paintRequest();
  paint.attach(unused);
  paint.setPixels(paint.attach(pixels));
  BOOST_TEST(call(paint)->getCount() == pixels.size());
}

BOOST_AUTO_TEST_CASE(a_method_that_the_actor_lacks_is_unimplemented) {
  const auto canvas = serve<Painter>();
  BOOST_TEST(failsAs(ErrorCode::Unimplemented, canvas.watchRequest()));
  BOOST_TEST(failsAs(ErrorCode::Unimplemented, canvas.as<Gate>().enterRequest()));
  BOOST_TEST(failsAs(ErrorCode::Unimplemented, serve<EmptyActor>().as<Canvas>().addRequest()));
  BOOST_TEST(call(canvas.addRequest()).ok());
}

BOOST_AUTO_TEST_CASE(reentrant_covers_the_method_or_those_that_the_interface_declares) {
  const auto keeper = server.spawn<Keeper>();
  const auto gate = keeper.ref();
  const auto first = gate.enterRequest().send();
  const auto second = gate.passRequest().send();
  const auto third = gate.passRequest().send();
  runUntil([&] { return keeper->deadlines.size() == 3; });

  const auto strict = server.spawn<Keeper>();
  auto running = strict.ref().enterAloneRequest().send();
  const auto waiting = strict.ref().enterAloneRequest().send();
  const auto delivered = waiting.delivered();
  runUntil([&] { return delivered.ready() && !strict->deadlines.empty() && !server.progress(); });
  BOOST_TEST(strict->deadlines.size() == 1);
  running.cancel();
  runUntil([&] { return strict->deadlines.size() == 2; });
}

BOOST_AUTO_TEST_CASE(a_methods_timeout_overrides_its_interfaces) {
  const auto deadlineOf = [&](auto makeRequest) {
    const auto keeper = server.spawn<Keeper>();
    const auto pending = makeRequest(keeper.ref()).send();
    runUntil([&] { return !keeper->deadlines.empty(); });
    return keeper->deadlines[0];
  };
  const auto left =
      deadlineOf([](auto gate) { return gate.enterRequest(); }) - std::chrono::steady_clock::now();
  BOOST_TEST((left > 90s && left < 150s));
  BOOST_TEST((deadlineOf([](auto gate) { return gate.enterAloneRequest(); }) == errand::TimePoint::max()));
  BOOST_TEST(failsAs(ErrorCode::DeadlineExceeded, server.spawn<Keeper>().ref().enterBrieflyRequest()));
}

BOOST_AUTO_TEST_CASE(old_and_new_versions_of_a_schema_talk_both_ways) {
  const auto ledger = server.spawn<NewLedger>();
  server.publish("ledger", ledger);
  const OldPeer peer(address + "/ledger");
  runUntil([&] { return ledger->entries.size() == 2; });
  BOOST_TEST(ledger->entries[1] == "7");

  const auto old = client.connect<Ledger>(ledger->entries[0]);
  BOOST_TEST(failsAs(ErrorCode::Unimplemented, old.clearRequest()));
  BOOST_TEST(failsAs(ErrorCode::Unimplemented, old.auditRequest()));
  auto append = old.appendRequest();
  append.setEntry("four");
  append.setCopies(2);
  const auto reply = call(append);
  BOOST_TEST(reply->getCount() == 4);
  BOOST_TEST(reply->getNote().cStr() == "none");
}

BOOST_AUTO_TEST_SUITE_END()
