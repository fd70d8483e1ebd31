#pragma once

#include <errand/transport/base/block_pool.h>
#include <errand/transport/base/counters.h>
#include <errand/transport/base/cycle_counter.h>
#include <errand/transport/base/job.h>
#include <errand/transport/base/options.h>
#include <errand/transport/base/spin_policy.h>
#include <errand/transport/base/timers.h>
#include <errand/transport/memory/mapping.h>

#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <typeinfo>
#include <vector>

namespace errand::detail {

class BufferPool;
class Environment;

/// Something that the loop looks at on every turn, since no descriptor tells of its work: a ring or a
/// completion queue.
class Polled : public Listed<Polled> {
 public:
  /// Does a bounded amount of work, and says whether there was any. It may unlink any, but destroy none.
  virtual bool poll() = 0;
  /// Arranges for a descriptor to tell of further work, and returns true; or returns false if there is work
  /// now. Once armed it is no longer polled, until it is passed to `Loop::startPolling` again.
  virtual bool arm() = 0;

 protected:
  ~Polled() = default;

 private:
  friend class Loop;
  bool hadWork_ = true;  // Since the loop last looked for idle ones.
};

/// Something that a loop has one of, from when it is first needed. It goes before those that it was made
/// with, and before the rest of the loop.
class LoopService : Immovable {
 public:
  virtual ~LoopService() = default;
};

/// One thread's event loop. A turn takes input, fires timers, runs queued jobs, and flushes output. It ends
/// after about a millisecond, plus the job that is running then. The next turn then reads all input before
/// any job.
class Loop : Immovable {
 public:
  /// `options` have been through `Options::effective()`.
  Loop(Options options, std::unique_ptr<Environment> environment);
  ~Loop();

  const Options& options() const { return options_; }
  /// The one option that changes while the loop runs.
  void showCredentials(const Credentials& credentials) { options_.tls = credentials; }
  Environment& environment() { return *environment_; }
  BlockPool& blocks() { return blocks_; }
  BufferPool& buffers() { return *buffers_; }
  Counters& counters() { return counters_; }
  /// Made as `Service(loop)`.
  template <class Service>
  Service& service() {
    if (auto* found = findService<Service>()) return *found;
    auto made = std::make_unique<Service>(*this);
    return static_cast<Service&>(*services_.emplace_back(std::move(made)));
  }
  /// Null if it has not been needed.
  template <class Service>
  Service* findService() const {
    for (const auto& service : services_) {
      if (LoopService& found = *service; typeid(found) == typeid(Service))
        return &static_cast<Service&>(found);
    }
    return nullptr;
  }
  const ProcessMark& processMark() const { return mark_; }
  void requireOwnProcess() const {
    if (mark_.inForkedChild()) [[unlikely]]
      raiseMisuse("a forked child needs a node of its own");
  }
  void log(LogLevel level, std::string_view message) const;

  TimePoint now();
  /// The time as it was at most `clockSlack()` ago, for a few instructions: the cycle counter says whether
  /// the last reading will do.
  TimePoint recentTime() { return isLikely(readCycleCounter() - cyclesAtNow_ < freshCycles_) ? now_ : now(); }
  Duration clockSlack() const { return clockSlack_; }
  /// What `now` or `recentTime` last gave.
  TimePoint lastTime() const { return now_; }
  /// Whether the jobs of this turn have had their time. A job that has more to do then posts itself again.
  bool turnIsOver() { return recentTime() >= yieldAt_; }
  /// Whether input has had its share of this turn. Whoever is told so stops, and the next turn goes on.
  bool inputIsOver();
  /// As of the last `now`.
  bool timersMayBeDue() const { return timers_.maybeDue(now_); }
  void startTimer(Timer& timer, Duration wait) { startTimerAt(timer, after(now(), wait)); }
  void startTimerAt(Timer& timer, TimePoint due) {
    timers_.start(timer, due);
    if (armed_) rouse();
  }
  /// For a timer that is not running, whose `due` was worked out from `recentTime`. It will not fire early.
  void startDeadline(Timer& timer) {
    timers_.startLazily(timer);
    if (isUnlikely(armed_)) rouse();
  }
  /// kForever if it is not running.
  Duration remaining(const Timer& timer) {
    return timer.running() ? TimerWheel::remaining(timer, now()) : kForever;
  }

  /// Queues a job, unless it is queued already. Jobs may run user code.
  void post(Job& job) { enqueue(jobs_, job); }
  /// Runs a job at the end of this turn, or the next if none is under way. These never run user code.
  void atTurnEnd(Job& job) { enqueue(turnEnd_, job); }
  void startPolling(Polled& polled) { enqueue(polled_, polled); }
  /// Polled whenever the descriptors are, since `Environment::wake` tells nobody in particular. May be null.
  void setWaker(Polled* waker) { waker_ = waker; }
  /// Has this turn, or the next, look at the descriptors. Spinning loops otherwise do so only now and then.
  void pollDescriptorsSoon() { descriptorsDue_ = true; }
  /// Counts the links whose next frame only a descriptor will tell of. While there are any, it looks more
  /// often.
  void countLinksOnDescriptors(int change) { linksOnDescriptors_ += change; }
  /// Every few seconds, while the loop works or holds much memory, pools free what they have not needed. This
  /// is for those of the loop's owner.
  void onTrim(std::function<void()> trim) { trim_ = std::move(trim); }
  bool inTurn() const { return inTurn_; }
  /// Whether the loop will poll again at once if this poll finds nothing.
  bool spinning() const { return spinning_; }
  bool hasJobs() const { return !jobs_.empty(); }

  /// Takes a turn without blocking, and says whether there was any work. If `arm` has just declined in order
  /// to spin, it takes turns for a few microseconds.
  bool progress();
  /// True if the host may sleep until the descriptor is readable; false if it must call `progress` again.
  bool arm();
  /// `again` has the host call again soon. It replaces the write to the descriptor that tells an armed host
  /// of work made on its own thread. Null means that there is no driver.
  void setDriver(std::function<void()> again) { again_ = std::move(again); }
  bool hasDriver() const { return static_cast<bool>(again_); }
  void askDriverAgain() const {
    if (hasDriver()) again_();
  }
  /// For before a send from outside a turn. If the loop has not run lately, this takes input, so that a
  /// connection that has closed meanwhile is known. It runs no job and no timer.
  void catchUp() {
    if (!inTurn_ && isUnlikely(recentTime() - descriptorsPolledAt_ >= kHousekeepingInterval))
      takeInputOutsideTurn();
  }
  /// Runs what `atTurnEnd` has queued, outside a turn.
  void flush() {
    while (Job* job = turnEnd_.popFront()) job->run();
  }

  /// Takes turns, waiting as the options say, until `done()`. Not from within a turn.
  template <class Done>
  void runUntil(Done done) {
    for (polledInVain_ = false; !done();) step();
    releaseSurplus();
  }

 private:
  /// A loop that is busy or spinning on memory looks at its descriptors this often, for new connections and
  /// deaths.
  static constexpr Duration kHousekeepingInterval = std::chrono::milliseconds(1);

  /// How the last turn ended.
  enum class Lag : uint8_t {
    None,
    Behind,   ///< It ran out of time, so input may have piled up.
    Stalled,  ///< One job took longer than a whole turn, and the next may too.
  };
  class TurnScope;

  template <class T>
  void enqueue(List<T>& list, T& item) {
    if (item.linked()) return;
    list.pushBack(item);
    if (isUnlikely(armed_)) rouse();
  }

  [[gnu::noinline]] void rouse();
  bool armForSleep();
  void step();
  bool turn();
  inline bool pollMemory();
  [[gnu::noinline]] bool pollDescriptors();
  [[gnu::noinline]] bool takeAllInput();
  [[gnu::noinline]] void takeInputOutsideTurn();
  [[gnu::noinline]] bool runTimers();
  inline bool takeInput();
  inline bool runJobs();
  [[gnu::cold, gnu::noinline]] void tidyUp();
  TimePoint nextTrim() const;
  /// For a caller that may not run the loop again soon.
  void releaseSurplus();

  Options options_;
  const std::unique_ptr<Environment> environment_;
  const ProcessMark mark_;
  BlockPool blocks_;
  const std::shared_ptr<BufferPool> buffers_;
  Counters counters_;

  List<Polled> polled_;
  List<Job> jobs_;
  List<Job> turnEnd_;
  TimePoint now_;  // When the clock was last read.
  uint64_t cyclesAtNow_ = 0;
  const uint64_t freshCycles_;
  const Duration clockSlack_;
  TimePoint inputEndsAt_;
  TimePoint turnEndsAt_;
  TimePoint yieldAt_;  // When a job that runs several handlers should return.
  TimePoint descriptorsPolledAt_;
  SpinPolicy spinPolicy_;
  const bool realTime_;
  Lag lag_ = Lag::None;
  bool inTurn_ = false;
  bool spinning_ = false;
  bool polledInVain_ = false;  // The last poll of this spin found nothing.
  bool sliceDue_ = false;      // `arm` has declined in order to spin.
  bool armed_ = false;
  bool roused_ = false;  // The host has been told of work since it armed the loop.
  bool descriptorsDue_ = true;
  int linksOnDescriptors_ = 0;
  int jobsToFlushAfter_ = 0;
  uint32_t busyTurns_ = 0;
  Polled* waker_ = nullptr;
  std::function<void()> again_;
  TimePoint tidiedAt_;
  TimePoint trimmedAt_;
  std::atomic<std::thread::id> thread_;  // The last to poll the descriptors.
  std::function<void()> trim_;
  std::vector<std::unique_ptr<LoopService>> services_;
  TimerWheel timers_;
};

}  // namespace errand::detail
