#include <errand/rpc/offload.h>

#include <errand/rpc/core/node_core.h>
#include <errand/rpc/threads/thread_hub.h>

#include <condition_variable>

namespace errand::detail {

/// What the two threads share.
struct Offloaded::Handoff {
  enum class Phase : uint8_t { Queued, Running, Over };

  Handoff(Offloaded& owner, std::shared_ptr<CrossThreadQueue> home) : work(&owner), queue(std::move(home)) {}

  /// Whoever takes it out of the queue, to run it or not, decides how it ends.
  bool claim(Phase next) {
    const std::lock_guard lock(mutex);
    if (phase != Phase::Queued) return false;
    phase = next;
    return true;
  }

  Offloaded* work;  // Null once it has concluded, which is never while it is Running.
  const std::shared_ptr<CrossThreadQueue> queue;
  std::mutex mutex;
  std::condition_variable over;
  Phase phase = Phase::Queued;
};

/// What the executor holds, in however many copies of its function.
class Offloaded::Submission : Immovable {
 public:
  explicit Submission(std::shared_ptr<Handoff> handoff) : handoff_(std::move(handoff)) {}
  ~Submission() {
    if (handoff_->claim(Handoff::Phase::Over))
      report(Error(ErrorCode::Failed, "the executor dropped the work without running it"));
  }

  void run() {
    if (!handoff_->claim(Handoff::Phase::Running)) return;
    Status outcome;
    try {
      handoff_->work->execute();
    } catch (...) {
      outcome = describeException();
    }
    {
      const std::lock_guard lock(handoff_->mutex);
      handoff_->phase = Handoff::Phase::Over;
    }
    handoff_->over.notify_all();
    report(std::move(outcome));
  }

 private:
  void report(Status outcome) {
    // A node that is going concludes the work itself.
    (void)handoff_->queue->deliver([handoff = handoff_, outcome = std::move(outcome)](Node&) {
      if (handoff->work != nullptr) handoff->work->conclude(outcome);
    });
  }

  const std::shared_ptr<Handoff> handoff_;
};

void Offloaded::start(const Executor& executor) {
  auto& node = static_cast<NodeCore&>(*operation_.scheduler());
  ThreadHub& hub = threadsOf(node);
  if (hub.closed()) return end(node.root().cancellation());
  handoff_ = std::make_shared<Handoff>(*this, hub.queue());
  operation_.retain();
  hub.add(*this);
  node.current().adopt(operation_);
  if (operation_.done()) return;
  // Held here too, so that an executor that throws is not taken to have dropped it.
  const auto submission = std::make_shared<Submission>(handoff_);
  try {
    executor([submission] { submission->run(); });
  } catch (...) {
    withdraw(describeException().withContext("the executor refused the work"), Urgency::Agreed);
  }
}

void Offloaded::withdraw(const Error& why, Urgency urgency) {
  if (operation_.done()) return;
  if (cancellation_) cancellation_ = why;
  if (!handoff_->claim(Handoff::Phase::Over)) {
    if (urgency == Urgency::Agreed) return;
    std::unique_lock lock(handoff_->mutex);
    handoff_->over.wait(lock, [this] { return handoff_->phase == Handoff::Phase::Over; });
  }
  conclude(why);
}

void Offloaded::conclude(Status status) {
  handoff_->work = nullptr;
  unlink();
  end(cancellation_ ? std::move(status) : cancellation_);
  operation_.release();
}

}  // namespace errand::detail
