// Hooks, timers, monitors and restarts.
#include "things.h"

namespace errand::test {
namespace {

using Events = std::vector<std::string>;
using Kind = ActorEnd::Kind;

struct Diary {
  Events events;
  std::vector<TimePoint> births;
  int startsToFail = 0;
  Pending<void> startGate;
};

/// `note` 1 throws a plain exception, 2 an errand::Exception, and 3 takes a while.
class Fragile final : public ThingActor {
 public:
  explicit Fragile(std::shared_ptr<Diary> diary) : diary_(std::move(diary)) {
    diary_->births.push_back(now());
  }
  ~Fragile() override { diary_->events.emplace_back("destroyed"); }

  using Actor::after;
  using Actor::crash;
  using Actor::every;
  using Actor::stopSelf;

  Task<> note(ThingCall call) override {
    const uint64_t number = call.params().getNumber();
    if (number == 1) throw std::runtime_error("a bug");
    if (number == 2) throw Exception(ErrorCode::NotFound, "an answer");
    diary_->events.emplace_back("call");
    if (number == 3) {
      (void)co_await sleep(20ms);
      diary_->events.emplace_back("call ends");
    }
    call.results().setNumber(++calls_);
    call.results().setThing(self<Thing>());
  }

 private:
  Task<> onStart() override {
    if (diary_->startGate.valid()) (void)co_await diary_->startGate;
    if (diary_->startsToFail-- > 0) throw std::runtime_error("no disk");
    diary_->events.emplace_back("start");
  }
  Task<> onStop() override {
    (void)co_await sleep(1ms);
    diary_->events.emplace_back("stop");
  }

  const std::shared_ptr<Diary> diary_;
  uint64_t calls_ = 0;
};

struct Barrier final : ThingActor {
  Task<> onStart() override { (void)co_await sleep(scaled(5ms)); }
  Task<> note(ThingCall) override { (void)co_await (++waiting, sleep(kForever)); }
  static constexpr bool kReentrant = true;
  int waiting = 0;
};

struct FragileRig : ThingRig {
  void setup() { startThings(); }
  Ref<Thing> publish(const Local<Fragile>& added) {
    server->publish("fragile", fragile = added);
    return client->connect<Thing>(address + "/fragile");
  }
  PendingCall<Things> note(const Ref<Thing>& target, uint64_t number) {
    return numbered(target.noteRequest(), number).send();
  }

  std::shared_ptr<Diary> diary = std::make_shared<Diary>();
  Local<Fragile> fragile;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(supervision, FragileRig)

BOOST_AUTO_TEST_CASE(calls_wait_for_the_start_hook_and_the_stop_hook_waits_for_calls) {
  Promise<void> gate(*server);
  diary->startGate = gate.pending();
  const Ref<Thing> ref = publish(server->spawn<Fragile>(diary));
  auto call = note(ref, 3);
  finish(call.delivered()).value();
  BOOST_TEST(diary->events.empty());
  gate.fulfil();
  while (diary->events.size() < 2) server->progress();
  fragile.stop();
  BOOST_TEST(failed(finish(call), ErrorCode::Cancelled, "stopped"));
  until([&] { return diary->events.back() == "destroyed"; });
  BOOST_TEST(diary->events == (Events{"start", "call", "call ends", "stop", "destroyed"}));
}

BOOST_AUTO_TEST_CASE(an_actor_that_stops_itself_finishes_what_it_was_doing) {
  const Ref<Thing> ref = publish(server->spawn<Fragile>(diary));
  BOOST_TEST(numberOf(ref) == 1U);
  fragile->after(0ms, [&, self = fragile.operator->()] {
    self->stopSelf();
    diary->events.emplace_back("timer ends");
  });
  until([&] { return diary->events.back() == "destroyed"; });
  BOOST_TEST(diary->events == (Events{"start", "call", "timer ends", "stop", "destroyed"}));
  BOOST_TEST(failed(tryNote(ref), ErrorCode::NotFound));
}

BOOST_AUTO_TEST_CASE(destroying_the_node_runs_the_stop_hook) {
  BOOST_TEST(numberOf(publish(server->spawn<Fragile>(diary))) == 1U);
  destroy(*server);
  BOOST_TEST(diary->events == (Events{"start", "call", "stop", "destroyed"}));
}

BOOST_AUTO_TEST_CASE(timers_go_through_the_mailbox_and_end_with_the_actor) {
  const Ref<Thing> ref = publish(server->spawn<Fragile>(diary));
  auto call = note(ref, 3);
  while (diary->events.size() < 2) turn();
  fragile->after(0ms, [&] { diary->events.emplace_back("timer"); });
  fragile->after(0ms, [&] { diary->events.emplace_back("cancelled timer"); }).cancel();
  int ticks = 0;
  Alarm alarm = fragile->every(1ms, [&] {
    if (++ticks == 3) alarm.cancel();
  });
  const auto witness = std::make_shared<int>();
  fragile->every(1ms, [witness]() -> Task<> { co_return void(++*witness); });
  until([&] { return ticks == 3 && *witness > 6; });
  BOOST_TEST(diary->events == (Events{"start", "call", "call ends", "timer"}));
  fragile.stop();
  until([&] { return witness.use_count() == 1; });
  BOOST_TEST(ticks == 3);
}

BOOST_AUTO_TEST_CASE(a_timer_that_is_due_as_its_actor_stops_leaves_nothing) {
  BOOST_TEST(numberOf(publish(server->spawn<Fragile>(diary))) == 1U);
  const auto witness = std::make_shared<int>();
  fragile->after(0ms, [witness] { ++*witness; });
  fragile.stop();
  for (const TimePoint due = now() + 1ms; now() < due;) client->progress();
  until([&] { return diary->events.back() == "destroyed"; });
  BOOST_TEST(*witness == 0);
  BOOST_TEST(witness.use_count() == 1);
}

BOOST_AUTO_TEST_CASE(a_whole_burst_of_re_entrant_calls_starts) {
  const Local<Barrier> barrier = server->spawn<Barrier>();
  std::vector<PendingCall<Things>> calls(300);
  for (auto& call : calls) call = note(barrier.ref(), 0);
  until([&] { return barrier->waiting == 300; });
  BOOST_TEST(server->gauges().incomingCalls == 300U);
}

BOOST_AUTO_TEST_CASE(a_restart_keeps_the_name_the_references_and_the_mailbox) {
  const Ref<Thing> named = publish(server->supervise<Fragile>({}, diary));
  const Ref<Thing> identity = finish(note(named, 0))->getThing();
  auto monitor = identity.monitor();
  BOOST_TEST(failed(finish(note(named, 2)), ErrorCode::NotFound));
  BOOST_TEST(numberOf(identity) == 2U);

  auto crashing = note(named, 1);
  auto behind = note(named, 0);
  BOOST_TEST(failed(finish(crashing), ErrorCode::Failed, Delivery::Delivered, "a bug"));
  until([&] { return diary->events.back() == "destroyed" || diary->births.size() == 2; });
  auto meanwhile = note(identity, 0);
  BOOST_TEST(finish(behind)->getNumber() == 1U);
  BOOST_TEST(finish(meanwhile)->getNumber() == 2U);
  BOOST_TEST(diary->events ==
             (Events{"start", "call", "call", "stop", "destroyed", "start", "call", "call"}));
  BOOST_TEST(!monitor.ready());
}

BOOST_AUTO_TEST_CASE(restarts_back_off_and_end_at_the_limit) {
  diary->startsToFail = 100;
  Promise<void> gate(*server);
  diary->startGate = gate.pending();
  const Ref<Thing> ref = publish(server->supervise<Fragile>({.maxRestarts = 3, .backoff = 5ms}, diary));
  auto monitor = ref.monitor();
  auto call = note(ref, 0);
  finish(call.delivered()).value();
  gate.fulfil();
  const ActorEnd end = finish(monitor).value();
  BOOST_TEST((end.kind == Kind::Crashed));
  BOOST_TEST(contains(end.reason, "no disk, after 3 restarts"));
  BOOST_TEST(failed(finish(call), ErrorCode::Cancelled, "crashed"));
  BOOST_REQUIRE(diary->births.size() == 4U);
  for (int i = 0; i < 3; ++i) BOOST_TEST((diary->births[i + 1] - diary->births[i] >= 5ms * (1 << i)));
}

BOOST_AUTO_TEST_CASE(an_exception_only_fails_the_call_of_an_actor_that_is_not_supervised) {
  const Ref<Thing> ref = publish(server->spawn<Fragile>(diary));
  auto local = fragile.ref().monitor();
  BOOST_TEST(failed(finish(note(ref, 1)), ErrorCode::Failed, "a bug"));
  BOOST_TEST(numberOf(ref) == 1U);
  fragile->crash(Error(ErrorCode::Failed, "on purpose"));
  BOOST_TEST((finish(local)->kind == Kind::Crashed));
}

BOOST_AUTO_TEST_CASE(a_monitor_on_a_promise_does_not_hold_the_actor) {
  const auto [elsewhere, itsAddress] = addServer(3);
  const Ref<Thing> third = server->connect<Thing>(itsAddress + "/thing");
  Ref<Thing> passedOn;
  ledger->script = [&](ThingCall call) { return call.results().setThing(passedOn), Task<>(); };
  for (const bool early : {true, false}) {
    for (const std::string_view place : {"remote", "local", "third"}) {
      BOOST_TEST_INFO_SCOPE(place << (early ? ", before" : ", after") << " the reply");
      if (place == "local") passedOn = client->spawnOwned<PlainThing>(ledger, 2).ref();
      if (place == "third") passedOn = open(third, 2);
      auto pending = passedOn ? thing.scriptRequest().send() : numbered(thing.openRequest(), 2).send();
      Ref<Thing> promised = pending.pipeline().getThing();
      std::optional<Pending<ActorEnd>> monitor;
      if (early) monitor = promised.monitor();
      finish(std::move(pending)).value();
      if (!early) monitor = promised.monitor();
      BOOST_TEST(numberOf(promised) == 2U);
      BOOST_TEST(!monitor->ready());
      promised = passedOn = {};
      BOOST_TEST((finish(*monitor)->kind == Kind::Stopped));
    }
  }
}

BOOST_AUTO_TEST_CASE(monitors_report_a_stop_a_drop_and_a_lost_node) {
  Ref<Thing> owned = open(thing, 2);
  auto dropped = owned.monitor();
  auto lost = thing.monitor();
  auto cancelled = thing.monitor();
  BOOST_TEST((finish(client->connect<Thing>(address + "/nobody").monitor())->kind == Kind::Stopped));
  cancelled.cancel();
  BOOST_TEST(failed(finish(cancelled), ErrorCode::Cancelled));
  BOOST_TEST(!dropped.ready());
  owned = {};
  BOOST_TEST((finish(dropped)->kind == Kind::Stopped));
  // A monitor does not hold up a drain.
  BOOST_TEST(succeeded(finish(server->drain())));
  BOOST_TEST((finish(lost)->kind == Kind::NodeLost));

  ChildServer& child = startChild();
  const Ref<Probe> remote = connect(*client, child.address);
  auto killed = remote.monitor();
  BOOST_TEST(echoes(remote));
  child.kill();
  BOOST_TEST((finish(killed)->kind == Kind::NodeLost));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
