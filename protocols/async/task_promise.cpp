#include <errand/protocols/async/task_promise.h>

#include <errand/transport/base/block_pool.h>

namespace errand::detail {
namespace {

/// Resumes one coroutine after another from a loop. Symmetric transfer would do the same, but it is a tail
/// call only with optimisation and without sanitizers.
class Trampoline {
 public:
  /// `task` is the promise of `coroutine`, or null if that is no Task.
  static void run(std::coroutine_handle<> coroutine, TaskPromiseBase* task) noexcept {
    Trampoline here;
    here.current_ = task;
    Trampoline* outer = std::exchange(innermost, &here);
    for (; coroutine; coroutine = std::exchange(here.next_, nullptr)) coroutine.resume();
    innermost = outer;
  }

  /// If a trampoline resumed `from`, which is suspending, has it go on with `to`, which may be null.
  static bool tryHandOver(const TaskPromiseBase* from, std::coroutine_handle<> to, TaskPromiseBase* toTask) {
    Trampoline* trampoline = innermost;
    if (trampoline == nullptr || from == nullptr || trampoline->current_ != from) return false;
    trampoline->current_ = toTask;
    trampoline->next_ = to;
    return true;
  }

 private:
  static inline constinit thread_local Trampoline* innermost = nullptr;

  TaskPromiseBase* current_ = nullptr;
  std::coroutine_handle<> next_;
};

// A task that has not started may own another as a parameter, and so on. Past this depth they wait in a list.
constexpr int kMaxDropDepth = 64;
constinit thread_local int dropDepth = 0;
constinit thread_local TaskPromiseBase* waitingToBeDropped = nullptr;

}  // namespace

void* TaskPromiseBase::allocateUnpooled(size_t sizeBytes) { return BlockPool::allocate(sizeBytes); }
void TaskPromiseBase::deallocateUnpooled(void* frame) noexcept { BlockPool::deallocate(frame); }

void TaskPromiseBase::reportEnd() noexcept {
  if (awaitedBy_ == nullptr) {
    // The next task may get this one's address.
    Trampoline::tryHandOver(this, nullptr, nullptr);
    return context->onTaskEnded();
  }
  if (!Trampoline::tryHandOver(this, awaitedBy_->parent_, awaitedBy_->parentTask_))
    Trampoline::run(awaitedBy_->parent_, awaitedBy_->parentTask_);
}

void TaskPromiseBase::drop() noexcept {
  nextDropped_ = std::exchange(waitingToBeDropped, this);
  if (dropDepth == kMaxDropDepth) return;
  const TaskPromiseBase* earlier = nextDropped_;
  ++dropDepth;
  while (waitingToBeDropped != earlier)
    std::exchange(waitingToBeDropped, waitingToBeDropped->nextDropped_)->handle().destroy();
  --dropDepth;
}

bool NestedAwait::start(std::coroutine_handle<> parent, TaskPromiseBase* parentTask) noexcept {
  parent_ = parent;
  parentTask_ = parentTask;
  child_->awaitedBy_ = this;
  if (parentTask != nullptr) {
    parentTask->awaiting_ = this;
    child_->context = parentTask->context;
  }
  if (!Trampoline::tryHandOver(parentTask, child_->handle(), child_)) {
    Trampoline::run(child_->handle(), child_);
    if (child_->handle().done()) return false;
  }
  return child_->reportsEnd = true;
}

// The innermost goes first, since its variables may refer to those of the tasks that await it.
NestedAwait::~NestedAwait() {
  if (child_ == nullptr) return;
  if (parentTask_ != nullptr) parentTask_->awaiting_ = nullptr;
  NestedAwait* await = this;
  while (await->child_->awaiting_ != nullptr) await = await->child_->awaiting_;
  for (; await != this; await = await->parentTask_->awaitedBy_)
    std::exchange(await->child_, nullptr)->handle().destroy();
  child_->handle().destroy();
}

}  // namespace errand::detail
