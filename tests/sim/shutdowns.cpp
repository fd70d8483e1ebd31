// Nodes that drain or are destroyed while others use them, and then start again.
#include "activity.h"

namespace workload {
namespace {

using namespace errand;

class Shutdowns final : public Activity {
 public:
  using Activity::Activity;

  std::vector<std::string> goals() const override {
    return {"drain: ok", "drain cut off", "node destroyed", "node destroyed from its own callback"};
  }

  void act(Machine& machine) override {
    if (!run_.settings().rough) return;
    machine.leaving = true;
    if (!run_.oneIn(3)) return drain(machine);
    if (run_.oneIn(2)) {
      run_.cover("node destroyed");
      return restartSoon(machine);
    }
    machine.node->sleep(run_.someTime(1ms)).then([this, &machine](const Status& status) {
      if (!status) return;
      run_.cover("node destroyed from its own callback");
      machine.count(machine.node->counters());
      machine.node.reset();
      restartSoon(machine);
    });
  }

 private:
  void drain(Machine& machine) {
    const Duration timeout = run_.someTime(400ms);
    Entry& entry = run_.ledger().open("drain", machine.host, machine.host);
    entry.confirmed = false;
    entry.dueBy = run_.simulation().now() + timeout + 1ms;
    machine.node->drain(timeout).then([this, &machine, &entry](const Status& status) {
      run_.ledger().ended(entry, status);
      if (run_.machine(machine.host) != &machine) return;
      if (!status) run_.cover("drain cut off");
      run_.ledger().require(machine.node->gauges().connections == 0, entry, "left connections open");
      restartSoon(machine);
    });
  }

  void restartSoon(Machine& machine) {
    machine.after(run_.someTime(1ms),
                  [this, host = machine.host] { run_.simulation().restart(hostName(host)); });
  }
};

}  // namespace

std::unique_ptr<Activity> makeShutdowns(Run& run) { return std::make_unique<Shutdowns>(run); }

}  // namespace workload
