#pragma once

#include <errand/protocols/when_all.h>

#include <deque>
#include <string>
#include <tuple>
#include <vector>

namespace errand {

/// What `whenAny` gives. A loser's result is mostly Cancelled, but one that had ended keeps its own.
template <class Results>
struct FirstOf {
  /// Of the one that ended first.
  size_t index;
  Results results;
};

/// What `whenFirst` gives.
template <class T>
struct QuorumOf {
  /// Of those that made up the number, in the order in which they succeeded.
  std::vector<size_t> indexes;
  std::vector<Result<T>> results;
};

namespace detail {

/// Says when a race is decided.
struct RaceTally {
  /// True if this decides it.
  bool count(size_t index, const Status& status) {
    if (decided) return false;
    if (status || countsFailures) {
      winners.push_back(index);
    } else {
      --possible;
      if (failure) failure = status;
    }
    return decided = winners.size() == needed || possible < needed;
  }

  size_t needed;
  size_t possible;
  bool countsFailures;
  bool decided = needed == 0;
  std::vector<size_t> winners{};
  Status failure{};
};

template <class T>
void settle(ValueOperation<T>& operation, Result<T> result) {
  if constexpr (!std::is_void_v<T>) {
    if (result) return operation.succeed(*std::move(result));
  }
  operation.finish(result ? Status() : result.error());
}

/// Cancels its parts once the tally is decided, and is done when they all are, so that none still uses the
/// caller's memory. `Collect` holds them, and makes a Result<T> of them and the tally.
template <class T, class Collect>
class Race : public ValueOperation<T>, InnerContext {
 public:
  Race(Scheduler* owner, const std::vector<Operation*>& parts, RaceTally tally, Collect collect)
      : ValueOperation<T>(owner),
        InnerContext(*owner, *this),
        tally_(std::move(tally)),
        collect_(std::move(collect)) {
    for (Operation* part : parts) parts_.emplace_back(*this, *part, parts_.size());
  }
  ~Race() override {
    for (Part& part : parts_) {
      if (!part.ended) part.operation.setWaiter(nullptr);
    }
    close();
  }

  void start(Duration limit) {
    Scheduler& owner = Context::scheduler();
    if (std::ranges::all_of(parts_, [](const Part& part) { return part.operation.independent(); }))
      this->setIndependent();
    (this->independent() ? owner.root() : owner.current()).adopt(*this);
    for (Part& part : parts_) {
      part.scheduler = &owner;
      if (!part.operation.done() && !part.operation.independent()) adopt(part.operation);
      part.operation.done() ? part.wake() : part.operation.setWaiter(&part);
    }
    if (limit != kForever) limit_ = makeTimeLimit(*this, limit);
    if (tally_.decided) cancel(owner.dropped(), Urgency::Agreed);
  }

  void cancel(const Error& why, Urgency urgency) override {
    for (size_t i = 0; i < parts_.size() && !this->done(); ++i) {
      if (!parts_[i].ended && !parts_[i].operation.done()) parts_[i].operation.cancel(why, urgency);
    }
  }
  InnerContext* innerContext() override { return this; }
  std::string_view label() const override { return "a race"; }
  void appendParts(std::vector<const Operation*>& parts) const override {
    for (const Part& part : parts_) {
      if (!part.ended) parts.push_back(&part.operation);
    }
  }

 private:
  struct Part final : Waiter {
    Part(Race& owner, Operation& awaited, size_t number) : race(owner), operation(awaited), index(number) {}
    void run() override { race.onEnded(*this); }

    Race& race;
    Operation& operation;
    const size_t index;
    bool ended = false;
  };

  void onEnded(Part& part) {
    const Rc<Operation> self(this);
    part.ended = true;
    if (tally_.count(part.index, part.operation.status()))
      cancel(Context::scheduler().dropped(), Urgency::Agreed);
    if (++ended_ < parts_.size()) return;
    limit_.reset();
    settle<T>(*this, collect_(tally_));
  }

  RaceTally tally_;
  Collect collect_;
  std::deque<Part> parts_;
  size_t ended_ = 0;
  Rc<Counted> limit_;
};

template <class T, class Collect>
Pending<T> race(const std::vector<Operation*>& parts, RaceTally tally, Collect collect,
                Duration limit = kForever) {
  const auto waiting = std::ranges::find_if(parts, [](Operation* part) { return !part->done(); });
  if (waiting != parts.end()) {
    auto made =
        makeOperation<Race<T, Collect>>((*waiting)->scheduler(), parts, std::move(tally), std::move(collect));
    made->start(limit);
    return Pending<T>(std::move(made));
  }
  Scheduler* scheduler = nullptr;
  for (size_t i = 0; i < parts.size(); ++i) {
    tally.count(i, parts[i]->status());
    scheduler = scheduler != nullptr ? scheduler : parts[i]->scheduler();
  }
  auto made = makeOperation<ValueOperation<T>>(scheduler);
  settle<T>(*made, collect(tally));
  return Pending<T>(std::move(made));
}

template <class P>
std::vector<Operation*> operationsOf(std::vector<P>& pendings) {
  std::vector<Operation*> parts;
  parts.reserve(pendings.size());
  for (P& pending : pendings) parts.push_back(&PendingAccess::operation(PendingAccess::of(pending)));
  return parts;
}

template <class P>
std::vector<Result<PendingValue<P>>> takeEach(std::vector<P>& pendings) {
  std::vector<Result<PendingValue<P>>> results;
  results.reserve(pendings.size());
  for (P& pending : pendings) results.push_back(PendingAccess::take(PendingAccess::of(pending)));
  return results;
}

}  // namespace detail

/// Waits until one Pending or Future ends, whether it fails or not. It cancels the others, waits for them to
/// end, and gives every result. The whole never fails: cancelling or dropping it does the same to each.
template <class P>
Pending<FirstOf<std::vector<Result<detail::PendingValue<P>>>>> whenAny(std::vector<P> pendings) {
  using T = FirstOf<std::vector<Result<detail::PendingValue<P>>>>;
  if (pendings.empty()) detail::raiseMisuse("whenAny needs something to wait for");
  const auto parts = detail::operationsOf(pendings);
  return detail::race<T>(parts, {1, parts.size(), true},
                         [held = std::move(pendings)](const detail::RaceTally& tally) mutable -> Result<T> {
                           return T{tally.winners[0], detail::takeEach(held)};
                         });
}

/// The same for results of different types, which come as a tuple.
template <class P, class... Ps>
Pending<FirstOf<std::tuple<Result<detail::PendingValue<P>>, Result<detail::PendingValue<Ps>>...>>> whenAny(
    P first, Ps... rest) {
  using Access = detail::PendingAccess;
  using T = FirstOf<std::tuple<Result<detail::PendingValue<P>>, Result<detail::PendingValue<Ps>>...>>;
  const std::vector<detail::Operation*> parts{&Access::operation(Access::of(first)),
                                              &Access::operation(Access::of(rest))...};
  return detail::race<T>(
      parts, {1, parts.size(), true},
      [head = std::move(first),
       ... held = std::move(rest)](const detail::RaceTally& tally) mutable -> Result<T> {
        return T{tally.winners[0], {Access::take(Access::of(head)), Access::take(Access::of(held))...}};
      });
}

/// Waits until `count` of them have succeeded, and then treats the others as `whenAny` does. Once too many
/// have failed for that, it does the same and fails with the first error, whose delivery is then Unknown at
/// least.
template <class P>
Pending<QuorumOf<detail::PendingValue<P>>> whenFirst(size_t count, std::vector<P> pendings) {
  using T = QuorumOf<detail::PendingValue<P>>;
  if (count > pendings.size())
    detail::raiseMisuse("whenFirst needs at least as many results as it waits for");
  const auto parts = detail::operationsOf(pendings);
  return detail::race<T>(parts, {count, parts.size(), false},
                         [held = std::move(pendings)](const detail::RaceTally& tally) mutable -> Result<T> {
                           auto results = detail::takeEach(held);
                           if (tally.winners.size() == tally.needed)
                             return T{tally.winners, std::move(results)};
                           const Error& cause = tally.failure.error();
                           return cause.withDelivery(std::max(cause.delivery(), Delivery::Unknown))
                               .withContext("fewer than " + std::to_string(tally.needed) + " of " +
                                            std::to_string(held.size()) + " can succeed");
                         });
}

/// Cancels a Pending or Future as DeadlineExceeded unless it ends within `limit`, and gives its result. As
/// after any cancellation, that may still be a success: a task's awaits fail, but the task decides how it
/// ends.
template <class P>
Pending<detail::PendingValue<P>> withTimeout(P pending, SaturatingDuration limit) {
  using Access = detail::PendingAccess;
  const std::vector<detail::Operation*> parts{&Access::operation(Access::of(pending))};
  return detail::race<detail::PendingValue<P>>(
      parts, {1, 1, true},
      [held = std::move(pending)](const detail::RaceTally&) mutable {
        return Access::take(Access::of(held));
      },
      limit);
}

}  // namespace errand
