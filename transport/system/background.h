#pragma once

#include <errand/transport/memory/memory_kind.h>
#include <errand/transport/system/waker.h>

#include <optional>
#include <thread>
#include <unordered_map>

namespace errand::detail {

/// Work that ends on another thread and is heard of on the loop: a device's copies, and file operations.
class Background final : public LoopService, Polled {
  struct Record;

 public:
  /// One piece of such work. Destroying this withdraws it, and its owner hears no more.
  class Step {
   public:
    Step() = default;
    Step(Step&&) noexcept = default;
    Step& operator=(Step other) noexcept {
      std::swap(record_, other.record_);
      return *this;
    }
    ~Step();

    bool started() const { return record_ != nullptr; }
    bool running() const;
    /// Only once it has ended.
    const Status& status() const;
    /// Ends it as Cancelled, if it is still waiting for a thread.
    void withdraw();
    /// Blocks until it has ended.
    void wait();

   private:
    friend class Background;
    std::shared_ptr<Record> record_;
  };

  explicit Background(Loop& loop);
  ~Background() override;

  /// Has `start` begin work that calls its argument at the end. `job` then runs at the end of a turn.
  /// `memory` is kept until then, whatever becomes of the step, and is dropped on the loop's thread.
  Step await(Job& job, SharedBuffer memory, const std::function<void(const DeviceKind::Done&)>& start);
  /// The same for a blocking call, which gets one of `fileThreads`.
  Step runOnThread(Job& job, SharedBuffer memory, std::function<Status()> work);

  /// Blocks until none of the loop's steps uses memory, runs the jobs that are due, and says whether any of
  /// that gave it more to do.
  static bool finishAll(Loop& loop);

 private:
  struct Shared;

  bool poll() override;
  bool arm() override;
  Step begin(Job& job, SharedBuffer memory);
  void end(uint64_t id, Status status);
  void awaitAny();
  Status startThreadIfNeeded();

  Loop& loop_;
  const std::shared_ptr<Shared> shared_;
  std::unordered_map<uint64_t, std::shared_ptr<Record>> running_;
  size_t usingMemory_ = 0;
  uint64_t lastId_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace errand::detail
