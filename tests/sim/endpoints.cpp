// The endpoints that messages use, and their closing while they do.
#include "messages.h"

namespace workload {

using namespace errand;

namespace {

struct Dialled : std::map<size_t, Endpoint> {};

class Closings final : public Activity {
 public:
  using Activity::Activity;

  std::vector<std::string> goals() const override { return {"close: ok", "endpoint aborted"}; }

  void act(Machine& machine) override {
    if (!run_.settings().rough) return;
    const size_t toHost = run_.below(run_.hosts());
    const Endpoint endpoint = endpointTo(machine, toHost);
    if (run_.oneIn(3)) {
      run_.cover("endpoint aborted");
      return endpoint.abort();
    }
    Entry& entry = run_.ledger().open("close", machine.host, toHost);
    entry.confirmed = false;
    entry.dueBy = run_.simulation().now() + kGraceTime + kTimerSlack;
    endpoint.close().then([this, &entry, endpoint](const Status& status) {
      run_.ledger().ended(entry, status);
      run_.ledger().require(!endpoint.status(), entry, "left its endpoint open");
    });
  }
};

}  // namespace

size_t hostOf(const Machine& machine, const Endpoint& endpoint) {
  return endpoint.peerName().starts_with("host") ? endpoint.peerName()[4] - '0' : machine.host;
}

Endpoint endpointTo(Machine& machine, size_t toHost) {
  if (machine.run.oneIn(3)) {
    for (const Endpoint& endpoint : machine.worker->endpoints()) {
      if (hostOf(machine, endpoint) == toHost) return endpoint;
    }
  }
  Endpoint& endpoint = machine.state<Dialled>()[toHost];
  if (endpoint && endpoint.status()) return endpoint;
  endpoint = toHost == machine.host ? machine.worker->connectToSelf()
                                    : machine.worker->connect(concat(hostName(toHost), ":7001"));
  return machine.state<KnownEndpoints>()[endpoint.id()] = endpoint;
}

std::unique_ptr<Activity> makeClosings(Run& run) { return std::make_unique<Closings>(run); }

}  // namespace workload
