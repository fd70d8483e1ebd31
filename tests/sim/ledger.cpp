#include "ledger.h"

#include "run.h"

namespace workload {

using namespace errand;

Entry& Ledger::open(std::string kind, size_t fromHost, size_t toHost) {
  ++open_;
  Entry& entry = entries_.emplace_back(Entry{entries_.size() + 1, std::move(kind), fromHost, toHost});
  entry.stalledBefore = run_.stalledTime(fromHost) - run_.stallLeft(fromHost);
  if (run_.tracing())
    run_.trace(concat(entry.kind, " ", entry.id, " starts: ", hostName(fromHost), " to ", hostName(toHost)));
  return entry;
}

void Ledger::require(bool kept, const Entry& entry, std::string_view breach) {
  if (kept) return;
  const bool failed = entry.ending && !*entry.ending;
  run_.fail(concat(entry.kind, " ", entry.id, " ", breach,
                   failed ? concat(" [", toString(entry.ending->error().code()), ": ",
                                   entry.ending->error().message(), "]")
                          : ""));
}

void Ledger::ran(Entry& entry, uint64_t boot) {
  if (run_.tracing()) run_.trace(concat(entry.kind, " ", entry.id, " runs"));
  require(std::exchange(entry.ranOn, boot) == 0, entry, "ran twice");
  const bool denied =
      entry.ending && !*entry.ending && entry.ending->error().delivery() == Delivery::NotDelivered;
  require(!denied, entry, "ran after its caller was told that it was not delivered");
}

void Ledger::ended(Entry& entry, const Status& status) {
  if (run_.tracing())
    run_.trace(concat(entry.kind, " ", entry.id, " ends: ", status ? "ok" : status.error().message()));
  run_.mix(entry.id << 8 | (status ? 0 : static_cast<uint64_t>(status.error().code())));
  if (entry.ending) return require(false, entry, "ended twice");
  entry.ending = status;
  --open_;
  const Duration stalled = run_.stalledTime(entry.fromHost) - entry.stalledBefore;
  const TimePoint now = run_.simulation().now() - stalled;
  const bool couldNotice = entry.silentForGood || stalled == Duration(0);
  const TimePoint dueBy = couldNotice ? std::min(entry.dueBy, entry.noticeBy) : entry.dueBy;
  if (now > dueBy) require(false, entry, concat("ended ", formatDuration(now - dueBy), " late"));
  if (status) {
    run_.cover(concat(entry.kind, ": ok"));
    return require(!entry.confirmed || entry.ranOn != 0, entry, "succeeded without running");
  }
  const Error& error = status.error();
  run_.cover(concat("error: ", toString(error.code())));
  run_.cover(concat("delivery: ", toString(error.delivery())));
  require(error.delivery() != Delivery::NotDelivered || entry.ranOn == 0, entry,
          "ran, but its caller was told that it was not delivered");
  require(error.code() != ErrorCode::Protocol, entry, "met a breach of the protocol");
  require(error.code() != ErrorCode::Disconnected || run_.settings().rough, entry,
          "lost its connection for no reason");
}

void Ledger::expectDeathNoticed(size_t fromHost, size_t toHost, bool forGood) {
  for (Entry& entry : entries_) {
    if (entry.ending || entry.ranOn == 0 || entry.fromHost != fromHost || entry.toHost != toHost) continue;
    if (entry.noticeBy != TimePoint::max()) continue;
    entry.noticeBy = run_.simulation().now() + kTimeToNoticeDeath;
    entry.silentForGood = forGood;
    run_.cover("a peer fell silent while it was awaited");
  }
}

void Ledger::excuseLateNotice(size_t fromHost) {
  for (Entry& entry : entries_) {
    if (entry.fromHost == fromHost) entry.noticeBy = TimePoint::max();
  }
}

void Ledger::requireAllEnded() {
  for (const Entry& entry : entries_) require(entry.ending.has_value(), entry, "never ended");
}

}  // namespace workload
