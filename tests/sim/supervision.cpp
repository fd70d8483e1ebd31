// Supervised actors that crash, restart and end, with their hooks, timers and monitors.
#include "jobs.h"

namespace workload {
namespace {

using namespace errand;

/// One supervised actor, through all its restarts.
struct Life {
  std::string name;
  uint64_t boot;
  RestartPolicy policy;
  uint64_t births = 0;
  uint64_t crashes = 0;
  TimePoint lastCrash{};
  bool embodied = false;
  bool stopped = false;

  bool exhausted() const { return crashes > policy.maxRestarts; }
};

struct Current {
  Life* life = nullptr;
  AnyLocal handle;
};

class Fragile final : public JobActor {
 public:
  Fragile(Jobs* jobs, Machine* home, Life* life) : JobActor(*jobs, *home), run_(home->run), life_(*life) {
    run_.require(!std::exchange(life_.embodied, true), "an actor was restarted before it was destroyed");
    run_.require(life_.births++ == life_.crashes && !life_.exhausted() && !life_.stopped,
                 "an actor was restarted that should not have been");
    if (life_.crashes == 0) return;
    run_.cover("actor restarted");
    run_.require(run_.simulation().now() >= life_.lastCrash + life_.policy.backoff, "a restart came early");
  }
  ~Fragile() override {
    run_.require(!running_, "an actor was destroyed without its onStop");
    life_.embodied = false;
  }

  void work(bool crashes) {
    run_.require(running_ && !crashed_, "an actor worked before its start, or after its crash or stop");
    if (crashes) crashNow();
  }

  void setTimer(bool crashes) {
    const Duration wait = run_.someTime(5ms);
    const bool cancelled = run_.oneIn(5);
    Alarm alarm = after(wait, [this, crashes, cancelled, due = run_.simulation().now() + wait] {
      run_.cover("actor's timer fired");
      run_.require(!cancelled && run_.simulation().now() >= due, "a timer fired early, or though cancelled");
      work(crashes);
    });
    if (cancelled) alarm.cancel();
  }

 private:
  Task<> onStart() override {
    if (run_.oneIn(2)) (void)co_await errand::sleep(run_.someTime(1ms));
    if (run_.oneIn(10)) crashNow();
    running_ = true;
  }
  Task<> onStop() override {
    run_.require(std::exchange(running_, false), "onStop ran twice, or without onStart");
    if (run_.oneIn(2)) (void)co_await errand::sleep(run_.someTime(1ms));
  }

  void crashNow() {
    crashed_ = true;
    ++life_.crashes;
    life_.lastCrash = run_.simulation().now();
    throw std::runtime_error("as planned");
  }

  Run& run_;
  Life& life_;
  bool running_ = false;
  bool crashed_ = false;
};

class Supervision final : public Jobs {
 public:
  explicit Supervision(Run& run) : Jobs(run, "bystander") {}

  std::vector<std::string> goals() const override {
    return {"supervised call: ok", "actor restarted",     "actor's timer fired",
            "monitor saw a stop",  "monitor saw a crash", "monitor saw a node lost"};
  }

  void act(Machine& machine) override {
    Current& own = machine.state<Current>();
    if (own.life == nullptr || own.handle.stopped()) return supervise(machine);
    if (run_.oneIn(15)) return quiesce(machine);
    const size_t toHost = run_.below(run_.hosts());
    Life* life = run_.machine(toHost) != nullptr ? run_.machine(toHost)->state<Current>().life : nullptr;
    if (life == nullptr) return;
    const auto target = machine.node->connect<Doer>(concat(hostName(toHost), ":7000/", life->name));
    if (run_.oneIn(3)) monitor(machine, target, toHost, *life);
    for (uint64_t calls = run_.below(4); calls > 0; --calls) call(machine, target, toHost, *life);
  }

  void quiesce(Machine& machine) override {
    const Current& own = machine.state<Current>();
    if (own.life == nullptr || own.handle.stopped()) return;
    own.life->stopped = true;
    own.handle.stop();
  }

 private:
  void supervise(Machine& machine) {
    const RestartPolicy policy{.maxRestarts = static_cast<uint32_t>(run_.below(4)),
                               .backoff = run_.someTime(4ms)};
    Life& life = lives_.emplace_back(Life{concat("fragile", lives_.size()), machine.boot, policy});
    Current& own = machine.state<Current>();
    own = {&life, machine.node->supervise<Fragile>(policy, static_cast<Jobs*>(this), &machine, &life)};
    machine.node->publish(life.name, own.handle);
  }

  bool isOver(const Life& life, size_t host) const {
    const Machine* home = run_.machine(host);
    return life.stopped || life.exhausted() || home == nullptr || home->boot != life.boot || home->leaving;
  }

  void call(Machine& machine, const Ref<Doer>& target, size_t toHost, const Life& life) {
    const bool crashes = run_.oneIn(4), byTimer = run_.oneIn(3);
    Job& job = open("supervised call", machine, toHost, [crashes, byTimer](Visit& visit) {
      auto& actor = static_cast<Fragile&>(visit.actor);
      actor.work(crashes && !byTimer);
      if (byTimer) actor.setTimer(crashes);
    });
    // A restart keeps the mailbox, so only the call that caused it may fail.
    job.excuse = [this, &life, toHost, fails = crashes && !byTimer](const Error& error) {
      const ErrorCode code = error.code();
      if (code == ErrorCode::Failed) return fails;
      return isOver(life, toHost) &&
             (code == ErrorCode::Cancelled || code == ErrorCode::NotFound || code == ErrorCode::Stale);
    };
    follow(machine, job, request(job, target).send());
  }

  void monitor(Machine& machine, const Ref<Doer>& target, size_t toHost, const Life& life) {
    Job& job = open("monitor", machine, toHost, nullptr);
    job.entry.confirmed = false;
    job.entry.dueBy = TimePoint::max();
    ++machine.openJobCalls;
    target.monitor().then([this, &machine, &job, &life, toHost](const Result<ActorEnd>& seen) {
      --machine.openJobCalls;
      end(job, seen.status());
      if (!seen) return;
      const bool lost = seen->kind == ActorEnd::Kind::NodeLost,
                 crashed = seen->kind == ActorEnd::Kind::Crashed;
      run_.cover(lost ? "monitor saw a node lost" : crashed ? "monitor saw a crash" : "monitor saw a stop");
      const bool truthful = lost ? run_.settings().rough : crashed ? life.exhausted() : isOver(life, toHost);
      run_.ledger().require(truthful, job.entry,
                            concat("reported an end that did not happen: ", seen->reason));
    });
  }

  std::deque<Life> lives_;
};

}  // namespace

std::unique_ptr<Activity> makeSupervision(Run& run) { return std::make_unique<Supervision>(run); }

}  // namespace workload
