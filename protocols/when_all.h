#pragma once

#include <errand/protocols/pending.h>

#include <algorithm>
#include <tuple>
#include <vector>

namespace errand {
namespace detail {

/// Done when all its parts are. `Collect` holds them, and turns them into the T.
template <class T, class Collect>
class AllOf : public ValueOperation<T>, InnerContext, Waiter {
 public:
  AllOf(Scheduler* owner, std::vector<Operation*> parts, Collect collect)
      : ValueOperation<T>(owner),
        InnerContext(*owner, *this),
        parts_(std::move(parts)),
        collect_(std::move(collect)) {
    Waiter::scheduler = owner;
  }
  ~AllOf() override {
    if (next_ < parts_.size()) parts_[next_]->setWaiter(nullptr);
    close();
  }

  void start() {
    if (std::all_of(parts_.begin(), parts_.end(), [](const Operation* part) { return part->independent(); }))
      this->setIndependent();
    (this->independent() ? Waiter::scheduler->root() : Waiter::scheduler->current()).adopt(*this);
    for (Operation* part : parts_) {
      if (!part->done() && !part->independent()) adopt(*part);
    }
    run();
  }

  // This recurses only through a `whenAll` that is directly in another, whose depth the types fix.
  void cancel(const Error& why, Urgency urgency) override {
    for (size_t i = next_; i < parts_.size(); ++i) {
      if (!parts_[i]->done()) parts_[i]->cancel(why, urgency);
    }
  }
  InnerContext* innerContext() override { return this; }
  std::string_view label() const override { return "whenAll"; }
  void appendParts(std::vector<const Operation*>& parts) const override {
    parts.insert(parts.end(), parts_.begin() + static_cast<ptrdiff_t>(next_), parts_.end());
  }

 private:
  void run() override {
    while (next_ < parts_.size() && parts_[next_]->done()) ++next_;
    if (next_ < parts_.size()) return parts_[next_]->setWaiter(this);
    this->succeed(collect_());
  }

  std::vector<Operation*> parts_;
  size_t next_ = 0;
  Collect collect_;
};

template <class Collect>
auto allOf(std::vector<Operation*> parts, Collect collect) {
  using T = decltype(collect());
  const auto waiting =
      std::find_if(parts.begin(), parts.end(), [](Operation* part) { return !part->done(); });
  if (waiting != parts.end()) {
    auto all =
        makeOperation<AllOf<T, Collect>>((*waiting)->scheduler(), std::move(parts), std::move(collect));
    all->start();
    return Pending<T>(std::move(all));
  }
  Scheduler* scheduler = nullptr;
  for (const Operation* part : parts) scheduler = scheduler != nullptr ? scheduler : part->scheduler();
  auto all = makeOperation<ValueOperation<T>>(scheduler);
  all->succeed(collect());
  return Pending<T>(std::move(all));
}

template <class T>
T valueOfPending(const Pending<T>&);
/// The T of a Future<T>, a Pending<T> or a class derived from one.
template <class P>
using PendingValue = decltype(valueOfPending(PendingAccess::of(std::declval<P&>())));

}  // namespace detail

/// Waits for every Pending or Future, whether it fails or not, and gives their results in order. The whole
/// never fails: cancelling or dropping it does the same to each, and their own results say how they ended.
template <class P>
Pending<std::vector<Result<detail::PendingValue<P>>>> whenAll(std::vector<P> pendings) {
  using Access = detail::PendingAccess;
  std::vector<detail::Operation*> parts;
  parts.reserve(pendings.size());
  for (P& pending : pendings) parts.push_back(&Access::operation(Access::of(pending)));
  return detail::allOf(std::move(parts), [held = std::move(pendings)]() mutable {
    std::vector<Result<detail::PendingValue<P>>> results;
    results.reserve(held.size());
    for (P& pending : held) results.push_back(Access::take(Access::of(pending)));
    return results;
  });
}

/// The same for results of different types, which come as a tuple.
template <class... Ps>
Pending<std::tuple<Result<detail::PendingValue<Ps>>...>> whenAll(Ps... pendings) {
  using Access = detail::PendingAccess;
  std::vector<detail::Operation*> parts{&Access::operation(Access::of(pendings))...};
  return detail::allOf(std::move(parts), [... held = std::move(pendings)]() mutable {
    return std::tuple<Result<detail::PendingValue<Ps>>...>(Access::take(Access::of(held))...);
  });
}

}  // namespace errand
