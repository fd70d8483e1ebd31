#include "worker_rig.h"

#include <poll.h>

#include <sstream>

namespace errand::test {
namespace {

/// Empty if it is at rest.
std::string unrest(const Worker& worker) {
  const WorkerGauges gauges = worker.gauges();
  std::ostringstream out;
  for (const auto& [name, value] : {std::pair{"bufferBytes", gauges.bufferBytes},
                                    {"operations", gauges.operations},
                                    {"openSends", gauges.openSends},
                                    {"queuedSends", gauges.queuedSends},
                                    {"waitingReceives", gauges.waitingReceives},
                                    {"keptMessages", gauges.keptMessages},
                                    {"keptBytes", gauges.keptBytes},
                                    {"heldCreditBytes", gauges.heldCreditBytes},
                                    {"exposedRegions", gauges.exposedRegions},
                                    {"openRemoteOps", gauges.openRemoteOps},
                                    {"grantsGiven", gauges.grantsGiven},
                                    {"grantsHeld", gauges.grantsHeld},
                                    {"openTransfers", gauges.openTransfers}}) {
    if (value != 0) out << " " << name << "=" << value;
  }
  return out.str();
}

}  // namespace

WorkerRig::WorkerRig() = default;
WorkerRig::~WorkerRig() = default;

void WorkerRig::teardown() {
  for (Member& each : members_) each.paused = false;
  until([&] {
    return std::all_of(members_.begin(), members_.end(),
                       [](const Member& each) { return !each.worker || unrest(*each.worker).empty(); });
  });
  uint64_t callbackExceptions = 0;
  for (const Member& each : members_) {
    if (!each.worker) continue;
    callbackExceptions += each.worker->counters().callbackExceptions;
    for (const Endpoint& endpoint : each.worker->endpoints()) {
      if (!endpoint.transport().empty() && endpoint.transport() != "local")
        BOOST_TEST(endpoint.transport() == transportUnderTest());
    }
  }
  BOOST_TEST(callbackExceptions == expectedCallbackExceptions);
}

Worker& WorkerRig::addWorker(const Options& options) {
  return *members_.emplace_back(Member{std::make_unique<Worker>(options)}).worker;
}

WorkerRig::Member& WorkerRig::member(const Worker& worker) {
  for (Member& each : members_) {
    if (each.worker.get() == &worker) return each;
  }
  throw std::logic_error("the rig has no such worker");
}

// Its place stays, since this may be a callback within `turn`.
void WorkerRig::destroy(Worker& worker) { member(worker).worker.reset(); }
void WorkerRig::pause(Worker& worker) { member(worker).paused = true; }
void WorkerRig::resume(Worker& worker) { member(worker).paused = false; }

bool WorkerRig::turn() {
  bool worked = false;
  for (const Member& each : members_) {
    if (each.worker && !each.paused) worked |= each.worker->progress();
  }
  return worked;
}

void WorkerRig::doze() {
  std::vector<pollfd> descriptors;
  for (const Member& each : members_) {
    if (!each.worker || each.paused) continue;
    if (!each.worker->arm()) return;
    descriptors.push_back({each.worker->descriptor(), POLLIN, 0});
  }
  // Briefly, since the condition may be about another thread or process.
  poll(descriptors.data(), descriptors.size(), 1);
}

void WorkerRig::until(const std::function<bool()>& condition, Where where) {
  const TimePoint limit = now() + patience();
  for (int idleTurns = 0; !condition(); idleTurns = turn() ? 0 : idleTurns + 1) {
    if (idleTurns >= kIdleTurnsBeforeDozing) doze();
    if (now() < limit) continue;
    std::string state;
    for (const Member& each : members_) {
      if (each.worker)
        state += (each.worker.get() == receiver ? "\n  receiver:" : "\n  sender:") + unrest(*each.worker);
    }
    BOOST_FAIL(where.file << ":" << where.line << " waited in vain" << state);
  }
}

std::pair<Endpoint, Endpoint> WorkerRig::connect(Worker& from) {
  const size_t before = receiver->gauges().endpoints;
  const Endpoint dialled = from.connect(address);
  BOOST_REQUIRE(succeeded(finish(dialled.opened())));
  BOOST_REQUIRE_MESSAGE(dialled.transport() == transportUnderTest(), dialled.transportReason());
  until([&] { return receiver->gauges().endpoints > before; });
  return {dialled, receiver->endpoints().back()};
}

void WorkerRig::start() {
  receiver = &addWorker(receiverOptions);
  sender = &addWorker(senderOptions);
  address = receiver->listen(freshAddress());
  std::tie(out, in) = connect(*sender);
}

void WorkerRig::settle(Where where) {
  receiver->onMessage(kMaxHandlerId, [](Message&) {});
  BOOST_REQUIRE(succeeded(finish(out.send(kMaxHandlerId, {}, {}, {.sync = true}), where)));
}

}  // namespace errand::test
