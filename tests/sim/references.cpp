// References to owned actors, which are handed out, passed on, called and dropped.
#include "jobs.h"

namespace workload {
namespace {

using namespace errand;

struct Held {
  Ref<Doer> ref;
  uint64_t serial;
  size_t homeHost;
  /// It came from the actor's own node, so it keeps the actor alive.
  bool holds;
};
struct Pocket : std::vector<Held> {};

class References final : public Jobs {
 public:
  explicit References(Run& run) : Jobs(run, "keeper") {}

  std::vector<std::string> goals() const override {
    return {"open: ok", "callback: ok", "call by a holder: ok", "call by a third node: ok",
            "a reference outlived its owned actor"};
  }

  void act(Machine& machine) override {
    Pocket& pocket = machine.state<Pocket>();
    const size_t toHost = run_.below(run_.hosts());
    if (pocket.empty() || run_.oneIn(4))
      return run_.oneIn(2) ? fetchOne(machine, toHost)
                           : give(machine, makeOne(machine, *machine.node), toHost);
    const auto chosen = pocket.begin() + static_cast<ptrdiff_t>(run_.below(pocket.size()));
    if (run_.oneIn(2)) {
      give(machine, *chosen, toHost);
    } else {
      use(machine, *chosen, chosen->holds ? "call by a holder" : "call by a third node");
    }
    if (run_.oneIn(3)) pocket.erase(chosen);
  }

  void quiesce(Machine& machine) override { machine.state<Pocket>().clear(); }

  void probe(Machine& machine, size_t toHost) override {
    if (hasRoomForProbe(toHost)) fetchOne(machine, toHost, true);
  }

 private:
  Held makeOne(Machine& machine, Node& node) {
    ++lastSerial_;
    return {node.spawnOwned<JobActor>(*this, machine, lastSerial_).ref(), lastSerial_, machine.host, true};
  }

  void fetchOne(Machine& machine, size_t toHost, bool probe = false) {
    Job& job = open("open", machine, toHost, [this](Visit& visit) {
      const Held made = makeOne(visit.actor.machine, visit.actor.node());
      visit.results->setDoer(made.ref);
      visit.results->setIndex(made.serial);
    });
    job.probe = probe;
    auto call = request(job, dial(*machine.node, toHost)).send();
    if (!probe && run_.oneIn(5)) {
      // The reference may be on its way by then, and must not leak.
      job.excuse = [](const Error& error) { return error.code() == ErrorCode::Cancelled; };
      const auto held = std::make_shared<PendingCall<Order>>(std::move(call));
      ++machine.openJobCalls;
      return machine.later(run_.someTime(run_.settings().simulation.latency * 12),
                           [this, &machine, &job, held] {
                             --machine.openJobCalls;
                             held->cancel();
                             follow(machine, job, std::move(*held));
                           });
    }
    follow(machine, job, std::move(call), [this, &machine, toHost, probe](const Answer& answer) {
      if (!answer || machine.leaving) return;
      const Held held{answer->getDoer(), answer->getIndex(), toHost, true};
      probe ? use(machine, held, "call by a holder", true) : machine.state<Pocket>().push_back(held);
    });
  }

  void give(Machine& machine, const Held& held, size_t toHost) {
    const bool holds = held.holds && held.homeHost == machine.host;
    Job& job = open("give", machine, toHost,
                    [this, holds, serial = held.serial, home = held.homeHost](Visit& visit) {
                      Machine& taker = visit.actor.machine;
                      if (taker.leaving) return;
                      const Held taken{visit.params.getDoer(), serial, home, holds};
                      use(taker, taken, holds ? "callback" : "call by a third node");
                      taker.state<Pocket>().push_back(taken);
                    });
    auto giving = request(job, dial(*machine.node, toHost));
    giving.setDoer(held.ref);
    follow(machine, job, giving.send());
  }

  void use(Machine& machine, const Held& held, const char* kind, bool probe = false) {
    Job& job = open(kind, machine, held.homeHost, [this, serial = held.serial](Visit& visit) {
      run_.require(visit.actor.serial == serial, "a reference led to another actor");
    });
    job.probe = probe;
    job.excuse = [this, holds = held.holds](const Error& error) {
      // An actor that nothing holds stops when it is idle, so it cancels no call.
      if (holds || error.code() != ErrorCode::Stale) return false;
      run_.cover("a reference outlived its owned actor");
      return true;
    };
    follow(machine, job, request(job, held.ref).independent().send());
  }

  uint64_t lastSerial_ = 0;
};

}  // namespace

std::unique_ptr<Activity> makeReferences(Run& run) { return std::make_unique<References>(run); }

}  // namespace workload
