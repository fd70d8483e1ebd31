// Streams: what runs is a prefix of what was sent, in order, and nothing follows an error.
#include "jobs.h"

namespace workload {
namespace {

using namespace errand;

struct Flow {
  uint64_t writes;
  /// The write whose handler fails, if there is one so far along.
  uint64_t failAt;
  uint64_t handled = 0;
  bool broken = false;
};

class Streams final : public Jobs {
 public:
  explicit Streams(Run& run) : Jobs(run, "sink") {}

  std::vector<std::string> goals() const override {
    return {"stream: ok", "a stream waited for room", "a stream failed as planned"};
  }
  void act(Machine& machine) override { start(machine, run_.below(run_.hosts()), false); }
  void probe(Machine& machine, size_t toHost) override {
    if (hasRoomForProbe(toHost)) start(machine, toHost, true);
  }

 private:
  void start(Machine& machine, size_t toHost, bool probe) {
    const uint64_t writes = probe ? 2 : 1 + run_.below(10);
    Flow& flow = flows_.emplace_back(Flow{writes, probe ? writes : run_.below(writes * 4)});
    Job& job = open("stream", machine, toHost, [this, &flow](Visit& visit) {
      const Entry& entry = run_.ledger().at(visit.params.getId());
      run_.ledger().require(!flow.broken, entry, "ran a write after an error");
      run_.ledger().require(visit.params.getIndex() == flow.handled, entry, "skipped or repeated a write");
      flow.broken = flow.handled == flow.failAt;
      if (flow.broken) throw Exception(ErrorCode::PermissionDenied, "as planned");
      ++flow.handled;
    });
    job.repeats = true;
    job.probe = probe;
    job.entry.confirmed = false;
    job.entry.dueBy = TimePoint::max();
    job.excuse = [this, &flow](const Error& error) {
      if (!flow.broken || error.code() != ErrorCode::PermissionDenied) return false;
      run_.cover("a stream failed as planned");
      return true;
    };

    Ref<Doer> sink = dial(*machine.node, toHost);
    if (!probe && run_.oneIn(3)) sink = promiseSink(machine, sink, toHost);
    machine.openJobCalls += writes;
    machine.node->start(produce(job, sink, writes)).then([this, &machine, &job, &flow](const Status& status) {
      end(job, status);
      // After an error, writes may still be queued.
      if (status) machine.openJobCalls -= flow.writes;
      run_.ledger().require(!status || flow.handled == flow.writes, job.entry,
                            "was flushed with writes unhandled");
    });
  }

  Ref<Doer> promiseSink(Machine& machine, const Ref<Doer>& maker, size_t toHost) {
    Job& job = open("open", machine, toHost, [this](Visit& visit) {
      visit.results->setDoer(visit.actor.node().spawnOwned<JobActor>(*this, visit.actor.machine).ref());
    });
    auto sent = request(job, maker).send();
    Ref<Doer> promised = sent.pipeline().getDoer();
    follow(machine, job, std::move(sent));
    return promised;
  }

  // It writes on after an error, as a careless producer would.
  Task<> produce(Job& job, Ref<Doer> sink, uint64_t writes) {
    const auto make = [&sink] { return sink.writeRequest(); };
    Status first;
    for (uint64_t index = 0; index < writes; ++index) {
      auto room = fill(job, make, index).send();
      if (!room.ready()) run_.cover("a stream waited for room");
      const Status sent = co_await room;
      run_.ledger().require(first || !sent, job.entry, "took a write after it had failed");
      if (first) first = sent;
      if (run_.oneIn(4)) (co_await errand::sleep(run_.someTime(2ms))).value();
    }
    (co_await sink.flush()).value();
    run_.ledger().require(first.ok(), job.entry, "was flushed after it had failed");
  }

  std::deque<Flow> flows_;
};

}  // namespace

std::unique_ptr<Activity> makeStreams(Run& run) { return std::make_unique<Streams>(run); }

}  // namespace workload
