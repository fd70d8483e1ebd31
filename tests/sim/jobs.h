// What the activities about actors share: calls that tell their handler what to do.
#pragma once

#include "calls.h"

namespace workload {

class Jobs;

/// What a job's work is given. A streaming call has no results.
struct Visit {
  class JobActor& actor;
  const errand::AnyCall& call;
  Order::Reader params;
  std::optional<Order::Builder> results;
};

struct Job {
  Entry& entry;
  /// It may throw, to fail the call.
  std::function<void(Visit&)> work;
  /// Whether a failure is as planned. Limits and outages need no excuse.
  std::function<bool(const errand::Error&)> excuse = nullptr;
  /// It may run more than once, so the ledger does not count its runs.
  bool repeats = false;
  /// It may run on any host.
  bool roams = false;
  bool probe = false;
};

/// Checks a job's data, sometimes pauses, and does its work.
class JobActor : public DoerActor {
 public:
  JobActor(Jobs& jobs, Machine& home, uint64_t number = 0);
  ~JobActor() override;

  using Actor::after;
  using Actor::node;

  Machine& machine;
  /// Tells it from the others of its activity.
  const uint64_t serial;

 private:
  errand::Task<> once(OnceCall call) override { return handle(call, call.params(), call.results()); }
  errand::Task<> again(AgainCall call) override { return handle(call, call.params(), call.results()); }
  errand::Task<> write(WriteCall call) override { return handle(call, call.params(), std::nullopt); }
  errand::Task<> handle(errand::AnyCall call, Order::Reader params, std::optional<Order::Builder> results);

  Jobs& jobs_;
};

class Jobs : public Activity {
 public:
  /// Each machine publishes one actor under `name`.
  Jobs(Run& run, std::string name) : Activity(run), name_(std::move(name)) {}

  void onBoot(Machine& machine) override;
  /// No actor is left but those from `onBoot`.
  void check() override;

 protected:
  using Answer = errand::Result<errand::Reply<Order>>;

  errand::Ref<Doer> dial(errand::Node& node, size_t host) const;
  /// Whether a probe can count on reaching a few more actors there.
  bool hasRoomForProbe(size_t host) const;

  Job& open(const char* kind, Machine& machine, size_t toHost, std::function<void(Visit&)> work);
  /// Gives the request its job and some data. `make` is called again if there is no memory for that.
  template <class Make>
  auto fill(const Job& job, Make make, uint64_t index = 0) {
    auto request = make();
    try {
      request.setData(
          dataOf(pattern(job.entry.id, index, run_.oneIn(3) && !job.probe ? run_.someSize() : 8)));
    } catch (const errand::Exception& exception) {
      run_.require(exception.error().code() == errand::ErrorCode::Overloaded, exception.what());
      request = make();
    }
    request.setId(job.entry.id);
    request.setIndex(index);
    return request;
  }
  errand::Request<Order, Order> request(const Job& job, const errand::Ref<Doer>& target);
  /// Ends the job when the call does, and then passes on the answer.
  void follow(Machine& machine, Job& job, errand::PendingCall<Order> call,
              std::function<void(const Answer&)> done = nullptr);
  void end(Job& job, const errand::Status& status);

 private:
  friend class JobActor;
  const std::string name_;
  std::map<uint64_t, Job> jobs_;
  size_t actors_ = 0;
};

}  // namespace workload
