// Balanced calls, their retries and hedges, with metadata; and interceptors, which see every activity's
// calls.
#include "jobs.h"

#include <set>

namespace workload {
namespace {

using namespace errand;

constexpr uint32_t kMaxAttempts = 3;

/// Checks that each `before` has one `after`.
class Auditor final : public Interceptor {
 public:
  explicit Auditor(Run& run) : run_(run) {}
  ~Auditor() override { check(); }

  void check() const {
    run_.require(sent_.empty() && handled_.empty(), "an interceptor missed a call's end");
  }

  Status beforeSend(CallInfo& info) override { return enter(sent_, info, "sender"); }
  void afterResult(const CallInfo& info, const Status&) override { leave(sent_, info); }
  Status beforeHandler(CallInfo& info, const AnyCall&) override { return enter(handled_, info, "receiver"); }
  void afterHandler(CallInfo& info, const Status&) override { leave(handled_, info); }

 private:
  using Open = std::set<const CallInfo*>;

  Status enter(Open& open, const CallInfo& info, std::string_view side) {
    if (info.metadata.get("refuser") == side) return Error(ErrorCode::PermissionDenied, "as planned");
    run_.require(open.insert(&info).second, "an interceptor saw a call begin twice");
    return {};
  }
  void leave(Open& open, const CallInfo& info) {
    run_.require(open.erase(&info) == 1, "an interceptor saw the end of a call that had not begun");
  }

  Run& run_;
  Open sent_;
  Open handled_;
};

struct Balancers {
  Ref<Doer> byStrategy[3];
  std::shared_ptr<Auditor> auditor;
};

class Balancing final : public Jobs {
 public:
  explicit Balancing(Run& run) : Jobs(run, "member"), intercepts_(run.oneIn(2)) {}

  std::vector<std::string> goals() const override {
    return {"balanced call: ok", "idempotent call: ok", "an idempotent call ran again",
            "an interceptor refused a call"};
  }

  void onBoot(Machine& machine) override {
    Jobs::onBoot(machine);
    if (intercepts_)
      machine.node->intercept(machine.state<Balancers>().auditor = std::make_shared<Auditor>(run_));
  }
  void act(Machine& machine) override { call(machine, false); }
  void quiesce(Machine& machine) override {
    for (Ref<Doer>& ref : machine.state<Balancers>().byStrategy) ref = {};
  }
  void probe(Machine& machine, size_t) override {
    for (size_t host = 0; host < run_.hosts(); ++host) {
      if (!hasRoomForProbe(host)) return;
    }
    call(machine, true);
  }
  void check() override {
    Jobs::check();
    for (size_t host = 0; intercepts_ && host < run_.hosts(); ++host)
      run_.machine(host)->state<Balancers>().auditor->check();
  }

 private:
  const Ref<Doer>& someBalancer(Machine& machine) {
    const uint64_t strategy = run_.below(3);
    Ref<Doer>& ref = machine.state<Balancers>().byStrategy[strategy];
    if (ref && !run_.oneIn(20)) return ref;
    std::vector<std::string> addresses(run_.hosts());
    for (size_t host = 0; host < run_.hosts(); ++host) addresses[host] = concat(hostName(host), ":7000");
    return ref = machine.node->balance<Doer>("member", Members::list(addresses),
                                             {.strategy = static_cast<Strategy>(strategy),
                                              .maxAttempts = kMaxAttempts,
                                              .hedgeAfter = run_.oneIn(2) ? run_.someTime(1ms) : kForever,
                                              .ejectAfter = run_.oneIn(2) ? 4ms : 1s});
  }

  void call(Machine& machine, bool probe) {
    const bool idempotent = run_.oneIn(2);
    const bool refused = intercepts_ && !probe && run_.oneIn(10);
    const auto runs = std::make_shared<uint32_t>(0);
    Job& job = open(idempotent ? "idempotent call" : "balanced call", machine, machine.host,
                    [this, runs, refused, probe](Visit& visit) { serve(visit, ++*runs, refused, probe); });
    job.roams = true;
    job.repeats = idempotent;
    job.probe = probe;
    job.entry.confirmed = !idempotent;
    job.excuse = [this, refused](const Error& error) {
      if (!refused || error.code() != ErrorCode::PermissionDenied) return false;
      run_.cover("an interceptor refused a call");
      return true;
    };

    const std::string id = std::to_string(job.entry.id);
    auto calling = request(job, someBalancer(machine));
    calling.balanceKey(id).metadata("id", id);
    if (refused) calling.metadata("refuser", run_.oneIn(2) ? "sender" : "receiver");
    follow(machine, job, calling.send(), [this, &job, runs, id](const Answer& answer) {
      if (answer)
        return run_.ledger().require(answer->metadata().get("id") == id, job.entry,
                                     "lost its reply's metadata");
      run_.ledger().require(*runs == 0 || answer.error().delivery() != Delivery::NotDelivered, job.entry,
                            "ran in an earlier attempt, but its caller was told that it was not delivered");
    });
  }

  void serve(const Visit& visit, uint32_t runs, bool refused, bool probe) {
    const Entry& entry = run_.ledger().at(visit.params.getId());
    const std::string id = std::to_string(entry.id);
    run_.ledger().require(!refused, entry, "ran though an interceptor refused it");
    run_.ledger().require(runs <= kMaxAttempts, entry, "ran more often than maxAttempts");
    run_.ledger().require(visit.call.metadata().get("id") == id, entry, "lost its metadata");
    if (runs > 1) run_.cover("an idempotent call ran again");
    // This tempts a retry, which only an idempotent method may have.
    if (!probe && run_.oneIn(4)) throw Exception(ErrorCode::Overloaded, "as planned");
    visit.call.replyMetadata().set("id", id);
  }

  const bool intercepts_;
};

}  // namespace

std::unique_ptr<Activity> makeBalancing(Run& run) { return std::make_unique<Balancing>(run); }

}  // namespace workload
