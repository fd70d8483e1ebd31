#include <errand/transport/loop.h>

#include <errand/transport/base/text.h>
#include <errand/transport/environment.h>
#include <errand/transport/memory/buffer_pool.h>

#include <algorithm>

namespace errand::detail {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxLogLineBytes = 4096;

constexpr Duration kTurnTime = 1ms;
// Descriptors and memory each get this long at most, and jobs this long at least, so that none starves
// another.
constexpr Duration kPhaseTime = 400us;
// These two bound a turn in which no time passes, as in a simulation.
constexpr int kJobsPerTurn = 512;
constexpr int kRoundsOfInput = 256;
// After a slow job, so many are followed by a flush. That costs less than the slow one did.
constexpr int kJobsFlushedAfterStall = 64;

// How long the loop spins before it returns to a host.
constexpr Duration kSliceTime = 10us;
// How often a spinning loop looks at its descriptors while frames may come that way.
constexpr Duration kTrafficInterval = 20us;
constexpr uint32_t kBusyTurnsPerClock = 8;
constexpr int kPollsPerSpin = 32;
// A quick answer comes within these, and a whole `pause` would be a fifth of its round trip.
constexpr int kQuickPollsPerSpin = 12;

// Among more than a few, whatever has been idle this long is armed, and so costs nothing until it has work.
constexpr Duration kIdleTime = 10ms;
constexpr int kMostPolledWhileIdle = 4;
constexpr Duration kTrimInterval = 5s;
// An idle loop does not wake to free less.
constexpr size_t kIdleBlockBytes = 4 << 20;

// Without this the CPU runs many polls ahead, and must undo them all when the line changes.
void pauseInSpin([[maybe_unused]] bool briefly) {
#if defined(__x86_64__)
  if (briefly) {
    __builtin_ia32_lfence();
    __builtin_ia32_lfence();
  } else {
    __builtin_ia32_pause();
  }
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

}  // namespace

class Loop::TurnScope : Immovable {
 public:
  TurnScope(Loop& loop, bool spinning) : loop_(loop) {
    loop.requireOwnProcess();
    if (loop.inTurn_) [[unlikely]]
      raiseMisuse("the loop cannot be run from one of its own callbacks or handlers");
    loop.inTurn_ = true;
    loop.spinning_ = spinning;
    loop.armed_ = loop.roused_ = false;
  }
  ~TurnScope() { loop_.inTurn_ = loop_.spinning_ = false; }

 private:
  Loop& loop_;
};

Loop::Loop(Options options, std::unique_ptr<Environment> environment)
    : options_(std::move(options)),
      environment_(std::move(environment)),
      mark_(environment_->random() | 1),
      buffers_(std::make_shared<BufferPool>(options_)),
      now_(environment_->now()),
      freshCycles_(environment_->realTime() ? cyclesInShortTime() : 0),
      clockSlack_(freshCycles_ != 0 ? kShortTime : Duration(0)),
      descriptorsPolledAt_(now_),
      spinPolicy_(environment_->spinningTakesTime() ? options_.waiting : Waiting::Sleep, options_.spinTime,
                  now_),
      realTime_(environment_->realTime()),
      tidiedAt_(now_),
      trimmedAt_(now_),
      timers_(now_, clockSlack_) {
  buffers_->setOwner(
      {.isCaller = [this] { return thread_ == std::this_thread::get_id() && (inTurn_ || hasDriver()); },
       .wake = [this] { environment_->wake(); }});
}

Loop::~Loop() {
  while (!services_.empty()) services_.pop_back();
  buffers_->setOwner({});
  releaseSurplus();
}

void Loop::log(LogLevel level, std::string_view message) const {
  try {
    // Most lines quote a peer, which must not be able to forge another.
    if (options_.log) options_.log(level, printable(message, kMaxLogLineBytes));
  } catch (...) {
    // The caller may be in the middle of a frame, and there is nowhere else to say it.
  }
}

TimePoint Loop::now() {
  cyclesAtNow_ = readCycleCounter();
  return now_ = environment_->now();
}

void Loop::rouse() {
  armed_ = false;
  roused_ = true;
  if (hasDriver()) {
    again_();
  } else {
    environment_->wake();
  }
}

// No timer does this, since an idle loop should wake for it only while it holds much memory.
void Loop::tidyUp() {
  tidiedAt_ = now_;
  int count = 0;
  for (const Polled* polled = polled_.front(); polled != nullptr; polled = polled_.next(*polled)) ++count;
  for (Polled* next = count > kMostPolledWhileIdle ? polled_.front() : nullptr; next != nullptr;) {
    Polled& polled = *std::exchange(next, polled_.next(*next));
    if (!std::exchange(polled.hadWork_, false) && &polled != waker_ && polled.arm()) polled.unlink();
  }
  if (now_ - trimmedAt_ < kTrimInterval) return;
  trimmedAt_ = now_;
  blocks_.trim();
  if (trim_) trim_();
  buffers_->trim();
}

TimePoint Loop::nextTrim() const {
  if (!buffers_->needsTrimming() && blocks_.keptBytes() <= kIdleBlockBytes) return kNever;
  return std::max(trimmedAt_ + kTrimInterval, tidiedAt_ + kIdleTime);
}

void Loop::releaseSurplus() {
  if (isUnlikely(buffers_->hasSurplus())) buffers_->releaseSurplus();
}

bool Loop::inputIsOver() {
  if (recentTime() < inputEndsAt_) return false;
  lag_ = std::max(lag_, Lag::Behind);
  return true;
}

[[gnu::always_inline]] inline bool Loop::pollMemory() {
  bool worked = false;
  for (Polled* next = polled_.front(); next != nullptr;) {
    Polled& polled = *std::exchange(next, polled_.next(*next));
    const bool hadWork = polled.poll();
    if (hadWork) worked = polled.hadWork_ = true;
    // A callback can close another link. The rest then wait for the next turn.
    if (isLikely(next == nullptr) || !next->linked()) break;
    if (hadWork && inputIsOver()) {
      // The next turn starts where this one stopped.
      while (polled_.front() != next) polled_.pushBack(*polled_.popFront());
      break;
    }
  }
  return worked;
}

[[gnu::hot]] bool Loop::pollDescriptors() {
  descriptorsDue_ = false;
  ++counters_.kernelPolls;
  thread_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  descriptorsPolledAt_ = recentTime();
  if (waker_ != nullptr) startPolling(*waker_);
  return environment_->poll();
}

bool Loop::takeAllInput() {
  lag_ = Lag::None;
  bool worked = false;
  inputEndsAt_ = recentTime() + kPhaseTime;
  for (int round = 0; round < kRoundsOfInput && pollDescriptors(); ++round) {
    worked = true;
    if (inputIsOver()) break;
  }
  inputEndsAt_ = recentTime() + kPhaseTime;
  for (int round = 0; round < kRoundsOfInput; ++round) {
    // A queue from another thread reports work until its job has run, so only frames count here.
    const uint64_t framesBefore = counters_.framesReceived;
    worked |= pollMemory();
    if (counters_.framesReceived == framesBefore || inputIsOver()) break;
  }
  descriptorsDue_ = false;
  return worked;
}

void Loop::takeInputOutsideTurn() {
  // A simulation runs the loop by itself whenever there is input.
  if (!realTime_) return;
  const bool hostMaySleep = armed_ || roused_;
  {
    const TurnScope scope(*this, false);
    takeAllInput();
    flush();
  }
  // This may have consumed what was to wake the host.
  if (hostMaySleep) rouse();
}

bool Loop::runTimers() {
  if (now_ - tidiedAt_ >= kIdleTime) tidyUp();
  const bool releases = buffers_->hasSurplus();
  if (releases) [[unlikely]] {
    buffers_->releaseStep();
    descriptorsDue_ = true;
  }
  // Whatever arrived before this time is read before a timer judges its sender.
  const TimePoint time = descriptorsPolledAt_;
  if (!timers_.maybeDue(time)) return releases;
  const bool worked = pollMemory();
  return timers_.advance(time) || worked || releases;
}

[[gnu::always_inline]] inline bool Loop::takeInput() {
  bool worked = false;
  // The hints are for the way out with work, since that is what somebody waits for.
  for (int polls = 1; isUnlikely(!(worked = pollMemory())); ++polls) {
    if (!spinning_ || polls == kPollsPerSpin || descriptorsDue_ || !jobs_.empty()) break;
    polledInVain_ = true;
    pauseInSpin(polls <= kQuickPollsPerSpin);
  }
  if (!descriptorsDue_) [[likely]]
    return worked;
  if (worked) inputEndsAt_ = recentTime() + kPhaseTime;
  worked |= pollDescriptors();
  if (waker_ != nullptr) worked |= waker_->poll();
  return runTimers() || worked;
}

[[gnu::always_inline]] inline bool Loop::runJobs() {
  if (jobs_.empty()) return false;
  turnEndsAt_ = std::max(turnEndsAt_, now_ + kPhaseTime);
  int count = 0;
  do {
    // Near a slow handler, each reply leaves before the next handler starts.
    const bool flushes = jobsToFlushAfter_ > 0;
    yieldAt_ = flushes ? TimePoint::min() : turnEndsAt_;
    jobs_.popFront()->run();
    if (flushes) [[unlikely]] {
      --jobsToFlushAfter_;
      flush();
    }
  } while (!jobs_.empty() && ++count < kJobsPerTurn && recentTime() < turnEndsAt_);
  return true;
}

[[gnu::hot]] bool Loop::turn() {
  // What the host sent since the last turn leaves before anything is waited for.
  const bool sent = !turnEnd_.empty();
  flush();

  // In a ping-pong, reading the clock at every turn would delay the next poll.
  const bool hurried = spinning_ && !polledInVain_ && ++busyTurns_ % kBusyTurnsPerClock != 0;
  const TimePoint start = hurried ? recentTime() : now();
  turnEndsAt_ = start + kTurnTime;
  inputEndsAt_ = start + kPhaseTime;
  const Duration interval = linksOnDescriptors_ > 0 ? kTrafficInterval : kHousekeepingInterval;
  descriptorsDue_ |= start - descriptorsPolledAt_ >= interval || timers_.maybeDue(start) || !realTime_;

  const bool stalled = lag_ == Lag::Stalled;
  bool worked = false;
  if (lag_ != Lag::None) [[unlikely]] {
    worked = takeAllInput();
    worked |= runTimers();
  } else {
    worked = takeInput();
  }
  // Acks and answers to heartbeats must not wait for another slow handler.
  if (isUnlikely(stalled)) flush();
  worked |= runJobs();
  flush();

  const bool caught = std::exchange(polledInVain_, spinning_ && !worked) && worked;
  if (worked || sent) {
    spinPolicy_.onWork(start, caught);
  } else {
    spinPolicy_.onIdle(start);
  }
  if (worked && recentTime() >= turnEndsAt_) [[unlikely]] {
    lag_ = now_ - turnEndsAt_ >= kTurnTime ? Lag::Stalled : Lag::Behind;
    if (lag_ == Lag::Stalled) jobsToFlushAfter_ = kJobsFlushedAfterStall;
  }
  return worked;
}

[[gnu::hot]] bool Loop::progress() {
  const TurnScope scope(*this, std::exchange(sliceDue_, false));
  polledInVain_ = false;
  if (!spinning_) return turn();
  bool worked = false;
  const TimePoint end = now() + kSliceTime;
  do {
    worked |= turn();
  } while (now_ < end && spinPolicy_.spins(now_));
  return worked;
}

[[gnu::hot]] bool Loop::arm() {
  requireOwnProcess();
  if (inTurn_) return false;
  sliceDue_ = spinPolicy_.spins(now_);
  return !sliceDue_ && armForSleep();
}

bool Loop::armForSleep() {
  if (lag_ != Lag::None || !jobs_.empty() || !turnEnd_.empty()) return false;
  descriptorsDue_ = true;
  while (Polled* polled = polled_.front()) {
    if (!polled->arm()) return false;
    polled->unlink();
  }
  if (!jobs_.empty() || !turnEnd_.empty() || buffers_->hasSurplus()) return false;
  environment_->wakeAt(std::min(timers_.next(), nextTrim()));
  ++counters_.sleeps;
  return armed_ = true;
}

[[gnu::hot]] void Loop::step() {
  const bool spins = spinPolicy_.spins(now_);
  if (!spins) {
    polledInVain_ = false;
    if (arm()) environment_->sleep();
  }
  const TurnScope scope(*this, spins);
  turn();
}

}  // namespace errand::detail
