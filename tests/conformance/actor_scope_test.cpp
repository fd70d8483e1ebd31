// What an actor leaves behind when it stops or crashes: callbacks, tasks, and the node's health.
#include <errand/builtin.errand.h>

#include "rig.h"

namespace errand::test {
namespace {

using Story = std::vector<std::string>;

/// Its `script` handler runs `work`, which may refer to the actor.
class Teller final : public ProbeActor {
 public:
  using Work = std::function<void(Teller&)>;

  Teller(Story* story, const Work* work) : story_(*story), work_(*work) {}
  ~Teller() override { story_.emplace_back("destroyed"); }

  using Actor::after;
  using Actor::crash;
  using Actor::node;

  /// A callback that uses the object.
  auto tell(const std::string& what) {
    return [this, what](const auto& result) {
      story_.push_back(what + " " + std::string(result ? "ok" : toString(result.error().code())));
    };
  }

  Pending<void> background;
  Work atStop;

 private:
  Task<> script(NoteCall) override { return work_(*this), Task<>(); }
  Task<> onStop() override {
    story_.emplace_back("onStop");
    if (atStop) atStop(*this);
    return {};
  }

  Story& story_;
  const Work& work_;
};

struct Scoped : Rig {
  void setup() { start(); }
  void teardown() {
    if (!teller.stopped()) stop();
    Rig::teardown();
  }

  /// Has a handler of a new, supervised actor do `what`. The actor is on the client, and `probe` is far.
  void run(Teller::Work what) {
    work = std::move(what);
    teller = client->supervise<Teller>({.maxRestarts = 1, .backoff = 0s}, &story, &work);
    finish(teller.ref().scriptRequest().send()).value();
  }
  void untilDestroyed() {
    until([&] { return !story.empty() && story.back() == "destroyed"; });
  }
  void stop() {
    story.emplace_back("stop");
    teller.stop();
    untilDestroyed();
  }

  Story story;
  Teller::Work work;
  Local<Teller> teller;
};

Task<> napThenTell(Teller& self) {
  sleep(kForever).then(self.tell("its callback"));
  const Status napped = co_await sleep(kForever);
  self.tell("task")(napped);
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(actor_scope, Scoped)

BOOST_AUTO_TEST_CASE(a_stop_cancels_what_a_handler_gave_to_then_and_runs_the_callback_first) {
  run([&](Teller& self) { probe.holdRequest().send().then(self.tell("call")); });
  until([&] { return actor->holding() == 1; });
  stop();
  BOOST_TEST(story == (Story{"stop", "call Cancelled", "onStop", "destroyed"}));
  until([&] { return actor->holding() == 0; });
}

BOOST_AUTO_TEST_CASE(so_does_a_restart_and_the_new_object_starts_afresh) {
  run([&](Teller& self) { sleep(kForever).then(self.tell("nap")); });
  teller->crash(Error(ErrorCode::Failed, "a bug"));
  work = [&](Teller& self) { probe.echoRequest().send().then(self.tell("call")); };
  finish(teller.ref().scriptRequest().send()).value();
  until([&] { return story.size() == 4; });
  BOOST_TEST(story == (Story{"nap Cancelled", "onStop", "destroyed", "call ok"}));
}

BOOST_AUTO_TEST_CASE(callbacks_of_callbacks_timers_and_on_stop_belong_to_the_actor_too) {
  bool ready = false;
  run([&](Teller& self) {
    self.atStop = [](Teller& stopping) { sleep(kForever).then(stopping.tell("last")); };
    self.after(0s, [&] {
      sleep(0s).then([&](const Status&) {
        ready = true;
        sleep(kForever).then([&](const Status&) { sleep(kForever).then(self.tell("late")); });
      });
    });
  });
  until([&] { return ready; });
  stop();
  BOOST_TEST(story == (Story{"stop", "late Cancelled", "onStop", "last Cancelled", "destroyed"}));
}

BOOST_AUTO_TEST_CASE(a_callback_that_starts_again_whatever_the_result_does_not_keep_the_actor) {
  int ticks = 0;
  const std::function<void()> tick = [&] { sleep(1h).then([&](const Status&) { ++ticks, tick(); }); };
  run([&](Teller&) { tick(); });
  stop();
  BOOST_TEST(ticks == 8);
}

BOOST_AUTO_TEST_CASE(a_task_that_the_actor_keeps_ends_before_it_is_destroyed) {
  run([](Teller& self) { self.background = self.node().start(napThenTell(self)); });
  stop();
  std::sort(story.begin() + 1, story.end() - 2);
  BOOST_TEST(story == (Story{"stop", "its callback Cancelled", "task Cancelled", "onStop", "destroyed"}));
}

BOOST_AUTO_TEST_CASE(an_independent_call_runs_on_and_the_object_waits_for_its_callback) {
  run([&](Teller& self) { probe.holdRequest().independent().send().then(self.tell("clean-up")); });
  until([&] { return actor->holding() == 1; });
  teller.stop();
  BOOST_TEST(echoes(addActor("other").second));
  BOOST_TEST((story.empty() && actor->holding() == 1));
  actor->release();
  untilDestroyed();
  BOOST_TEST(story == (Story{"clean-up ok", "onStop", "destroyed"}));
}

BOOST_AUTO_TEST_CASE(destroying_the_node_runs_even_that_callback_first) {
  run([&](Teller& self) { probe.holdRequest().independent().send().then(self.tell("clean-up")); });
  destroy(*client);
  BOOST_TEST(story == (Story{"clean-up Cancelled", "onStop", "destroyed"}));
}

BOOST_AUTO_TEST_CASE(a_callback_of_the_hosts_own_is_left_alone) {
  run([](Teller&) {});
  bool answered = false;
  probe.holdRequest().send().then([&](const Result<NoteReply>& reply) { answered = reply.ok(); });
  stop();
  actor->releaseAll();
  until([&] { return answered; });
}

BOOST_AUTO_TEST_CASE(health_and_the_metrics_tell_of_a_published_actor_whose_supervisor_gave_up) {
  using State = builtin::Health::State;
  const auto health = client->connect<builtin::Health>(address + "/errand.health");
  const auto stateOf = [&](const char* name) {
    auto request = health.checkRequest();
    request.setActor(name);
    return finish(request.send())->getState();
  };
  work = [](Teller&) { throw std::runtime_error("a bug"); };
  for (const bool replaced : {true, false}) {
    teller = server->supervise<Teller>({.maxRestarts = 1, .backoff = 0s}, &story, &work);
    server->publish("teller", teller);
    BOOST_TEST(!finish(teller.ref().scriptRequest().send()));
    BOOST_TEST((stateOf("") == State::SERVING && server->gauges().failedActors == 0));
    BOOST_TEST(!finish(teller.ref().scriptRequest().send()));
    BOOST_TEST((stateOf("") == State::NOT_SERVING && stateOf("teller") == State::NOT_SERVING));
    BOOST_TEST((stateOf("probe") == State::SERVING));
    BOOST_TEST(contains(finish(health.checkRequest().send())->getReason().cStr(), "\"teller\" has crashed"));
    BOOST_TEST(contains(server->prometheusText(), "errand_failed_actors 1\n"));
    if (replaced) {
      const Local<Prober> replacement = server->spawn<Prober>();
      server->publish("teller", replacement);
      replacement.stop();
    } else {
      server->unpublish("teller");
    }
    BOOST_TEST((stateOf("") == State::SERVING && server->gauges().failedActors == 0));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
