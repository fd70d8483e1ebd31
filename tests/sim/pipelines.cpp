// Calls on references that have not arrived yet, before and after they do.
#include "jobs.h"

namespace workload {
namespace {

using namespace errand;

/// Where the last reference of a chain leads.
enum class End : uint8_t { Owned, ThirdNode, Caller };

struct Chain {
  size_t endHost = 0;
  /// One of its links is to fail.
  bool doomed = false;
  /// The last call to run, for each connection that they came by.
  std::map<std::string, uint64_t> lastIds{};
};

class Pipelines final : public Jobs {
 public:
  explicit Pipelines(Run& run) : Jobs(run, "chain") {}

  std::vector<std::string> goals() const override {
    return {"link: ok", "pipelined call: ok", "an error passed down a chain",
            "a promise was called once resolved"};
  }

  void act(Machine& machine) override {
    const size_t toHost = run_.below(run_.hosts());
    const auto end = static_cast<End>(run_.below(3));
    Chain& chain = chains_.emplace_back();
    chain.endHost = end == End::Owned ? toHost : end == End::Caller ? machine.host : run_.below(run_.hosts());
    Ref<Doer> promised = dial(*machine.node, toHost);
    const Entry* last = nullptr;
    for (uint64_t links = 1 + run_.below(3); links > 0; --links)
      promised = link(machine, chain, promised, toHost, links == 1 ? end : End::Owned, last);
    for (uint64_t calls = run_.below(4); calls > 0; --calls) call(machine, chain, promised);
    for (uint64_t calls = run_.below(4); calls > 0; --calls) {
      const Duration wait = run_.someTime(run_.oneIn(2) ? run_.settings().simulation.latency * 12 : 4ms);
      machine.later(wait, [this, &machine, &chain, promised, last] {
        if (machine.leaving || !run_.isAwake(machine.host)) return;
        if (last->ending && *last->ending) run_.cover("a promise was called once resolved");
        call(machine, chain, promised);
      });
    }
  }

 private:
  Ref<Doer> link(Machine& machine, Chain& chain, const Ref<Doer>& from, size_t toHost, End end,
                 const Entry*& entry) {
    const bool fails = run_.oneIn(10);
    Job& job = open("link", machine, toHost, [this, &chain, end, fails, dead = chain.doomed](Visit& visit) {
      run_.require(!dead, "a link ran after the one before it had failed");
      if (fails) throw Exception(ErrorCode::PermissionDenied, "as planned");
      Node& node = visit.actor.node();
      if (end == End::Owned)
        visit.results->setDoer(node.spawnOwned<JobActor>(*this, visit.actor.machine).ref());
      if (end == End::ThirdNode) visit.results->setDoer(dial(node, chain.endHost));
      if (end == End::Caller) visit.results->setDoer(Ref<Doer>(visit.params.getDoer()));
    });
    entry = &job.entry;
    chain.doomed = chain.doomed || fails;
    excuseIfDoomed(job, chain);
    auto linking = request(job, from);
    if (end == End::Caller) linking.setDoer(machine.state<Home>().actor.ref());
    auto sent = linking.send();
    Ref<Doer> promised = sent.pipeline().getDoer();
    follow(machine, job, std::move(sent));
    return promised;
  }

  void call(Machine& machine, Chain& chain, const Ref<Doer>& promised) {
    Job& job = open("pipelined call", machine, chain.endHost, [this, &chain](Visit& visit) {
      const Entry& entry = run_.ledger().at(visit.params.getId());
      run_.ledger().require(!chain.doomed, entry, "ran though its chain had failed");
      // What was sent on a lost connection may still run, after what followed it on the next.
      uint64_t& lastId = chain.lastIds[run_.settings().rough ? visit.call.peer() : ""];
      run_.ledger().require(std::exchange(lastId, entry.id) < entry.id, entry, "ran out of order");
    });
    excuseIfDoomed(job, chain);
    follow(machine, job, request(job, promised).send());
  }

  void excuseIfDoomed(Job& job, const Chain& chain) {
    if (!chain.doomed) return;
    job.excuse = [this, &job](const Error& error) {
      if (error.code() != ErrorCode::PermissionDenied) return false;
      if (job.entry.ranOn == 0) run_.cover("an error passed down a chain");
      return true;
    };
  }

  void onBoot(Machine& machine) override {
    const auto actor = machine.state<Home>().actor = machine.node->spawn<JobActor>(*this, machine);
    machine.node->publish("chain", actor);
  }

  struct Home {
    Local<JobActor> actor;
  };
  std::deque<Chain> chains_;
};

}  // namespace

std::unique_ptr<Activity> makePipelines(Run& run) { return std::make_unique<Pipelines>(run); }

}  // namespace workload
