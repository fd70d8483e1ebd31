#pragma once

#include <errand/protocols/async/actor_scope.h>
#include <errand/rpc/pending.h>

namespace errand::detail {

/// A task that runs by itself, in a context of its own. It lives until it ends, whoever holds it.
template <class T>
class StartedTask : public ValueOperation<T>, Context, Job {
 public:
  StartedTask(Scheduler* scheduler, Task<T> task)
      : ValueOperation<T>(scheduler), Context(*scheduler), task_(std::move(task)) {}

  void start() {
    Scheduler& owner = Context::scheduler();
    if (owner.finished()) return this->finish(owner.root().cancellation());
    this->retain();
    owner.loop().post(*this);
    owner.current().adopt(*this);
    membership_.join(owner.currentScope(), *this);
  }

  void cancel(const Error& why, Urgency) override {
    onAdopted(nullptr);
    Context::cancel(why);
  }
  void onAdopted(Context* context) override {
    // While a handler or task owns it, its calls are that one's.
    const Inheritance* inherited = context != nullptr ? context->inheritance() : nullptr;
    if (inherited == inheritance()) return;
    setInheritance(inherited);
    for (Operation& part : operations()) part.onAdopted(this);
  }
  bool waitsFor(uint64_t token) const override { return Context::waitsFor(token); }
  std::string_view label() const override { return "a task"; }
  void appendParts(std::vector<const Operation*>& parts) const override {
    for (const Operation& part : operations()) parts.push_back(&part);
  }

 private:
  ActorScope* actorScope() const override { return membership_.scope(); }

  void run() override {
    const RunningScope scope(&Context::scheduler(), this);
    // One that is cancelled before it starts never does, so what it refers to may be gone.
    if (!cancellation() || TaskAccess::start(*task_, *this)) onTaskEnded();
  }

  void onTaskEnded() override {
    try {
      if (!TaskAccess::ended(*task_)) {
        this->finish(cancellation());
      } else if constexpr (std::is_void_v<T>) {
        TaskAccess::take(std::move(*task_));
        this->succeed();
      } else {
        this->succeed(TaskAccess::take(std::move(*task_)));
      }
    } catch (...) {
      this->finish(describeException());
    }
    task_.reset();
    close();
    membership_.leave();
    this->release();
  }

  std::optional<Task<T>> task_;
  ActorScope::Member membership_;
};

}  // namespace errand::detail
