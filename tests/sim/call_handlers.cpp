// The actors, and how either side fetches bulk fields.
#include "calls.h"

#include <cstring>

namespace workload {

using namespace errand;

namespace {

struct Count {
  explicit Count(uint64_t& counter) : value(++counter) {}
  ~Count() { --value; }
  uint64_t& value;
};

template <bool kWhollyReentrant>
class Handlers final : public TargetActor {
 public:
  static constexpr bool kReentrant = kWhollyReentrant;

  Handlers(Calls& calls, Machine& machine) : calls_(calls), machine_(machine), run_(machine.run) {}

 private:
  struct Caller {
    uint64_t lastId = 0;
    uint64_t running = 0;
  };

  Task<> serial(SerialCall call) override { return handle(std::move(call), !kReentrant); }
  Task<> reentrant(ReentrantCall call) override { return handle(std::move(call), false); }

  Task<> handle(Call<Cargo, Cargo> call, bool holds) {
    Ledger& ledger = run_.ledger();
    Entry& entry = ledger.at(call.params().getId());
    const CallPlan& plan = calls_.plan(entry.id);
    ledger.ran(entry, machine_.boot);
    const TimePoint deadline = call.deadline();
    ledger.require(run_.simulation().now() <= deadline, entry, "started after its deadline");
    ledger.require(entry.toHost == machine_.host && (plan.actor == 1) == kReentrant, entry,
                   "reached the wrong actor");
    ledger.require(holders_ == 0, entry, "started while a serial call held its actor");
    // A peer's address includes its port, so it stands for one connection.
    Caller& caller = callers_[call.peer()];
    ledger.require(std::exchange(caller.lastId, entry.id) < entry.id, entry, "started out of order");
    uint64_t nobody = 0;
    const Count holding(holds ? holders_ : nobody), ofActor(running_), ofCaller(caller.running);
    ledger.require(running_ <= node().options().maxMailboxCalls, entry, "ran past maxMailboxCalls");
    ledger.require(caller.running <= node().options().windowCalls, entry, "ran past windowCalls");
    if (running_ > 1) run_.cover("calls overlapped in an actor");

    for (size_t i = 0; i < plan.bulkBytes.size(); ++i) {
      auto fetching = calls_.fetch(call.bulk(i == 0 ? call.params().getFirst() : call.params().getSecond()),
                                   entry, i == 0 ? kFirstBulk : kSecondBulk, plan.bulkBytes[i]);
      const Status fetched = co_await std::move(fetching);
      if (!fetched) co_return call.fail(fetched.error());
    }
    co_await work(plan);
    ledger.require(call.deadline() == deadline, entry, "had a deadline that moved");
    ledger.require(run_.simulation().now() <= deadline || call.cancelled(), entry,
                   "was not cancelled() after its deadline");
    if (call.cancelled()) run_.cover("a handler was cancelled");
    // Last, since the parameters must outlive whatever became of the call meanwhile.
    ledger.require(same(bytesOf(call.params().getData()), pattern(entry.id, kParams, plan.paramBytes)), entry,
                   "had damaged parameters");
    if (plan.work == Work::Fail) co_return call.fail(ErrorCode::Failed, "as planned");
    if (plan.work == Work::Throw) throw std::runtime_error("as planned");

    call.results().setId(entry.id);
    call.results().setData(dataOf(pattern(entry.id, kResults, plan.resultBytes)));
    if (plan.resultBulkBytes)
      call.results().setFirst(
          call.attach(share(node(), pattern(entry.id, kResultBulk, *plan.resultBulkBytes))));
  }

  Task<> work(const CallPlan& plan) {
    if (plan.work == Work::Compute) run_.compute(machine_.host, run_.someTime(4ms));
    if (plan.work == Work::Sleep) (void)co_await errand::sleep(run_.someTime(run_.settings().pace * 2));
    if (plan.work == Work::Hang) (void)co_await errand::sleep(kTimeToNoticeDeath * 2);
    if (plan.work != Work::Nest) co_return;
    auto nested = calls_.call(machine_, node(), plan.depth + 1);
    co_await std::move(nested);
  }

  Calls& calls_;
  Machine& machine_;
  Run& run_;
  std::map<std::string, Caller> callers_;
  uint64_t holders_ = 0;
  uint64_t running_ = 0;
};

template <bool kReentrant>
AnyLocal spawnHandlers(Calls& calls, Machine& machine, Ref<Target>& ref) {
  auto actor = machine.node->spawn<Handlers<kReentrant>>(calls, machine);
  ref = actor.ref();
  return actor;
}

}  // namespace

AnyLocal spawnTarget(Calls& calls, Machine& machine, bool reentrant, Ref<Target>& ref) {
  return reentrant ? spawnHandlers<true>(calls, machine, ref) : spawnHandlers<false>(calls, machine, ref);
}

SharedBuffer share(Node& node, Bytes bytes) {
  if (auto buffer = node.allocate(bytes.size()); buffer && !bytes.empty()) {
    std::memcpy(buffer->data(), bytes.data(), bytes.size());
    return *std::move(buffer);
  }
  const auto copy = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
  return {*copy, copy};
}

Task<Status> Calls::fetch(IncomingBulk bulk, Entry& entry, Part part, size_t sizeBytes) {
  run_.ledger().require(bulk.size() == sizeBytes, entry, "announced a bulk field of the wrong size");
  const auto verify = [&](Bytes got) {
    run_.ledger().require(same(got, pattern(entry.id, part, sizeBytes)), entry, "had a damaged bulk field");
    run_.cover("bulk field fetched");
  };
  const auto how =
      static_cast<Fetch>(plan(entry.id).probe || run_.oneIn(3) ? 0 : run_.below(run_.mayDrop() ? 7 : 6));
  if (how == Fetch::Decline) bulk.decline();
  if (how == Fetch::Decline || how == Fetch::Ignore) co_return Status();
  if (run_.oneIn(4)) (void)co_await errand::sleep(run_.someTime(1ms));

  if (how == Fetch::Read) {
    const auto buffer = co_await bulk.read();
    if (buffer) verify(buffer->bytes());
    co_return buffer.status();
  }
  if (how == Fetch::Borrow) {
    const auto buffer = co_await bulk.borrow();
    if (buffer) verify(buffer->bytes());
    co_return buffer.status();
  }
  Loan& loan = run_.lend(sizeBytes);
  auto reading = bulk.readInto(loan.bytes());
  if (how != Fetch::Into) {
    (void)co_await errand::sleep(run_.someTime(100us));
    if (!reading.ready()) run_.cover(how == Fetch::Drop ? "fetch dropped" : "fetch cancelled");
    how == Fetch::Drop ? void(reading = {}) : reading.cancel();
  }
  Status status;
  if (reading.valid()) {
    status = co_await reading;
    if (status) verify(loan.bytes());
  }
  loan.takeBack();
  co_return how == Fetch::Into ? status : Status();
}

}  // namespace workload
