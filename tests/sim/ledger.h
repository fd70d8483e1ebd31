#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/types.h>

#include <deque>
#include <optional>
#include <string>

namespace workload {

class Run;

/// One operation: what its caller was told, beside what really happened.
struct Entry {
  uint64_t id;
  std::string kind;
  size_t fromHost;
  size_t toHost;
  /// It must end by then, apart from the time that its caller's host spends stalled.
  errand::TimePoint dueBy = errand::TimePoint::max();
  /// Success means that it has run. If not, it only means that it was sent.
  bool confirmed = true;

  errand::Duration stalledBefore{};
  /// Its peer fell silent. A caller that stalls may miss a silence that does not last.
  errand::TimePoint noticeBy = errand::TimePoint::max();
  bool silentForGood = false;
  /// The boot of `toHost` on which it ran, or 0.
  uint64_t ranOn = 0;
  std::optional<errand::Status> ending{};
};

/// Checks the promises that every kind of operation makes: one ending, in time, with a delivery state that is
/// true, and never run twice. Ids rise in the order that entries are opened.
class Ledger {
 public:
  explicit Ledger(Run& run) : run_(run) {}

  Entry& open(std::string kind, size_t fromHost, size_t toHost);
  /// Throws if there is none, as when an id was damaged on its way.
  Entry& at(uint64_t id) { return entries_.at(id - 1); }

  /// It has reached user code at the other end.
  void ran(Entry& entry, uint64_t boot);
  void ended(Entry& entry, const errand::Status& status);
  /// Fails the run, naming the entry.
  void require(bool kept, const Entry& entry, std::string_view breach);

  /// Whatever `toHost` has in hand for `fromHost` must now end as a death is noticed.
  void expectDeathNoticed(size_t fromHost, size_t toHost, bool forGood);
  /// Takes that back for all that `fromHost` is waiting on.
  void excuseLateNotice(size_t fromHost);
  bool allEnded() const { return open_ == 0; }
  void requireAllEnded();

 private:
  Run& run_;
  std::deque<Entry> entries_;
  size_t open_ = 0;
};

}  // namespace workload
