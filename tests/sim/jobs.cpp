#include "jobs.h"

namespace workload {

using namespace errand;

JobActor::JobActor(Jobs& jobs, Machine& home, uint64_t number) : machine(home), serial(number), jobs_(jobs) {
  ++jobs_.actors_;
}

JobActor::~JobActor() { --jobs_.actors_; }

Task<> JobActor::handle(AnyCall call, Order::Reader params, std::optional<Order::Builder> results) {
  Run& run = machine.run;
  Job& job = jobs_.jobs_.at(params.getId());
  if (job.roams) job.entry.toHost = machine.host;
  run.ledger().require(job.entry.toHost == machine.host, job.entry, "reached the wrong host");
  if (!job.repeats) run.ledger().ran(job.entry, machine.boot);
  if (run.oneIn(3)) (co_await errand::sleep(run.someTime(2ms))).value();
  const Bytes data = bytesOf(params.getData());
  run.ledger().require(same(data, pattern(job.entry.id, params.getIndex(), data.size())), job.entry,
                       "had damaged parameters");
  if (results) results->setId(job.entry.id);
  Visit visit{*this, call, params, results};
  if (job.work) job.work(visit);
}

void Jobs::onBoot(Machine& machine) {
  machine.node->publish(name_, machine.node->spawn<JobActor>(*this, machine));
}

void Jobs::check() {
  run_.require(actors_ == run_.hosts(),
               concat(actors_, " actors for ", name_, " are alive at rest, on ", run_.hosts(), " hosts"));
}

Ref<Doer> Jobs::dial(Node& node, size_t host) const {
  return node.connect<Doer>(concat(hostName(host), ":7000/", name_));
}

bool Jobs::hasRoomForProbe(size_t host) const {
  return run_.settings().options[host].maxActorsPerConnection > 1;
}

Job& Jobs::open(const char* kind, Machine& machine, size_t toHost, std::function<void(Visit&)> work) {
  Entry& entry = run_.ledger().open(kind, machine.host, toHost);
  entry.dueBy = run_.simulation().now() + kCallTimeout + kTimerSlack;
  return jobs_.emplace(entry.id, Job{entry, std::move(work)}).first->second;
}

Request<Order, Order> Jobs::request(const Job& job, const Ref<Doer>& target) {
  return fill(job, [&] { return job.repeats ? target.againRequest() : target.onceRequest(); });
}

void Jobs::follow(Machine& machine, Job& job, PendingCall<Order> call,
                  std::function<void(const Answer&)> done) {
  ++machine.openJobCalls;
  call.then([this, &machine, &job, done = std::move(done)](const Answer& answer) {
    --machine.openJobCalls;
    end(job, answer.status());
    run_.ledger().require(!answer || answer->getId() == job.entry.id, job.entry, "got another's results");
    if (done) done(answer);
  });
}

void Jobs::end(Job& job, const Status& status) {
  run_.ledger().ended(job.entry, status);
  if (status) return;
  const ErrorCode code = status.error().code();
  const bool limit = code == ErrorCode::Overloaded || code == ErrorCode::TooLarge;
  const bool outage = code == ErrorCode::Disconnected || code == ErrorCode::Cancelled ||
                      code == ErrorCode::DeadlineExceeded || code == ErrorCode::Stale;
  run_.ledger().require(!job.probe, job.entry, "failed on a healed network");
  run_.ledger().require(status.error().message().find("went past") == std::string::npos, job.entry,
                        "overran its window");
  run_.ledger().require(
      (job.excuse && job.excuse(status.error())) || limit || (outage && run_.settings().rough), job.entry,
      "failed for no reason");
}

}  // namespace workload
