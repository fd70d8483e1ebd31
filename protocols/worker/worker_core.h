#pragma once

#include <errand/protocols/rma/remote_access.h>
#include <errand/protocols/worker.h>

#include <atomic>
#include <mutex>

namespace errand::detail {

/// What a Worker is. It outlives the Worker, shut down, for as long as any handle refers to it.
class WorkerCore final : public Scheduler {
 public:
  explicit WorkerCore(Rc<Engine> engine);
  static WorkerCore& of(const Worker& worker) { return worker.core_; }

  Engine& engine() const { return *engine_; }
  MessengerCore& messenger() { return messenger_; }
  const MessengerCore& messenger() const { return messenger_; }

  // These keep the worker alive while they run user code, which may destroy the Worker.
  bool progress();
  void run();
  bool runUntil(const std::function<bool()>& condition, Duration timeout);
  Status waitFor(const Operation& operation) override;
  bool arm();

  // From any thread.
  void stop();
  Status submit(std::function<void()> work);

  /// At once, or at the end of the turn that is under way.
  [[gnu::cold, gnu::noinline]] void shutDown();
  /// True from when the Worker is destroyed. No handler runs after that.
  bool ending() const { return messenger_.ending(); }

 private:
  ~WorkerCore() override;
  template <class Done>
  void drive(Done done);
  void noticeSubmitted() {
    if (hasSubmitted_.load(std::memory_order_relaxed)) [[unlikely]]
      loop_.post(submittedJob_);
  }
  void runSubmitted();
  [[gnu::noinline]] bool runUntilOrTimeout(const std::function<bool()>& condition, Duration timeout);

  const Rc<Engine> engine_;
  bool tearingDown_ = false;
  std::atomic<bool> stopWanted_{false};
  std::atomic<bool> hasSubmitted_{false};
  MessengerCore messenger_{*this, *engine_, "worker"};
  rma::RemoteAccess remoteAccess_{messenger_};

  std::mutex submittedMutex_;
  std::vector<std::function<void()>> submitted_;
  bool takesSubmissions_ = true;
  Calling<Job, WorkerCore, &WorkerCore::runSubmitted> submittedJob_{*this};
};

}  // namespace errand::detail
