#pragma once

#include <errand/rpc/pending.h>

#include <algorithm>
#include <tuple>
#include <vector>

namespace errand {
namespace detail {

/// Done when all its parts are. `Collect` holds them, and turns them into the T.
template <class T, class Collect>
class AllOf : public ValueOperation<T>, Waiter {
 public:
  AllOf(Scheduler* owner, std::vector<Operation*> parts, Collect collect)
      : ValueOperation<T>(owner), parts_(std::move(parts)), collect_(std::move(collect)) {
    Waiter::scheduler = owner;
  }
  ~AllOf() override {
    if (next_ < parts_.size()) parts_[next_]->setWaiter(nullptr);
  }

  void start() {
    // They now hear of cancellation through this.
    for (Operation* part : parts_) {
      if (!part->independent()) part->unlink();
    }
    run();
    if (this->done()) return;
    if (std::all_of(parts_.begin(), parts_.end(), [](const Operation* part) { return part->independent(); }))
      this->setIndependent();
    (this->independent() ? Waiter::scheduler->root() : Waiter::scheduler->current()).adopt(*this);
  }

  void onAdopted(Context* context) override {
    for (size_t i = next_; i < parts_.size(); ++i) parts_[i]->onAdopted(context);
  }

  void cancel(const Error& why, Urgency urgency) override {
    for (size_t i = next_; i < parts_.size(); ++i) {
      if (!parts_[i]->done()) parts_[i]->cancel(why, urgency);
    }
  }
  void onContextCancelled(const Error& why) override {
    for (size_t i = next_; i < parts_.size(); ++i) {
      if (!parts_[i]->done() && !parts_[i]->independent()) parts_[i]->onContextCancelled(why);
    }
  }
  bool waitsFor(uint64_t token) const override {
    return std::any_of(parts_.begin() + static_cast<ptrdiff_t>(next_), parts_.end(),
                       [&](const Operation* part) { return part->waitsFor(token); });
  }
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
  Scheduler* scheduler = nullptr;
  for (const Operation* part : parts) scheduler = scheduler != nullptr ? scheduler : part->scheduler();
  const auto all = makeOperation<AllOf<T, Collect>>(scheduler, std::move(parts), std::move(collect));
  all->start();
  return Pending<T>(*all);
}

template <class T>
T valueOfPending(const Pending<T>&);
/// The T of a Pending<T>, or of a class derived from one.
template <class P>
using PendingValue = decltype(valueOfPending(std::declval<P>()));

}  // namespace detail

/// Waits for every one, whether it fails or not, and gives their results in order. The whole never fails:
/// cancelling or dropping it does the same to each, and their own results say how they ended.
template <class P>
Pending<std::vector<Result<detail::PendingValue<P>>>> whenAll(std::vector<P> pendings) {
  std::vector<detail::Operation*> parts;
  parts.reserve(pendings.size());
  for (const P& pending : pendings) parts.push_back(&detail::PendingAccess::operation(pending));
  return detail::allOf(std::move(parts), [held = std::move(pendings)]() mutable {
    std::vector<Result<detail::PendingValue<P>>> results;
    results.reserve(held.size());
    for (P& pending : held) results.push_back(detail::PendingAccess::take(pending));
    return results;
  });
}

/// The same for results of different types, which come as a tuple.
template <class... Ps>
Pending<std::tuple<Result<detail::PendingValue<Ps>>...>> whenAll(Ps... pendings) {
  std::vector<detail::Operation*> parts{&detail::PendingAccess::operation(pendings)...};
  return detail::allOf(std::move(parts), [... held = std::move(pendings)]() mutable {
    return std::tuple<Result<detail::PendingValue<Ps>>...>(detail::PendingAccess::take(held)...);
  });
}

}  // namespace errand
