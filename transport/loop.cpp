#include <errand/transport/loop.h>

#include <errand/transport/base/text.h>
#include <errand/transport/environment.h>
#include <errand/transport/memory/buffer_pool.h>

#include <algorithm>

namespace errand::detail {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxLogLineBytes = 4096;
// A loop that is busy or spinning on memory makes one system call this often: for new connections and deaths,
// or sooner if frames may come that way.
constexpr Duration kHousekeepingInterval = 1ms;
constexpr Duration kTrafficInterval = 20us;
constexpr Duration kTrimInterval = 5s;
constexpr Duration kTurnTime = 1ms;
// For jobs that take no time, as in a simulation.
constexpr int kJobsPerTurn = 512;
constexpr int kPollsPerSpin = 32;
// A quick answer comes within these, and a whole `pause` would be a fifth of its round trip.
constexpr int kQuickPollsPerSpin = 12;
constexpr uint32_t kBusyTurnsPerClock = 16;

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

Loop::Loop(Options options, std::unique_ptr<Environment> environment)
    : options_(std::move(options)),
      environment_(std::move(environment)),
      mark_(environment_->random() | 1),
      buffers_(std::make_shared<BufferPool>(options_)),
      now_(environment_->now()),
      freshCycles_(environment_->realTime() ? cyclesInShortTime() : 0),
      clockSlack_(freshCycles_ != 0 ? kShortTime : Duration(0)),
      descriptorsPolledAt_(now_),
      waiting_(environment_->realTime() ? options_.waiting : Waiting::Sleep),
      trimmedAt_(now_),
      timers_(now_) {}

Loop::~Loop() = default;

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
  if (hasDriver()) {
    again_();
  } else {
    environment_->wake();
  }
}

void Loop::trimPools() {
  trimmedAt_ = now_;
  blocks_.trim();
  if (trim_) trim_();
}

[[gnu::hot]] bool Loop::pollDescriptors() {
  descriptorsDue_ = false;
  ++counters_.kernelPolls;
  // The time comes first, so that whatever arrived before it is read before a timer judges its sender.
  descriptorsPolledAt_ = now();
  turnsSinceClock_ = 0;
  bool worked = environment_->poll();
  if (waker_ != nullptr) {
    startPolling(*waker_);
    worked |= waker_->poll();
  }
  if (timers_.maybeDue(descriptorsPolledAt_)) {
    worked |= pollEach(polled_);
    worked |= timers_.advance(descriptorsPolledAt_);
  }
  // No timer does this, since it would wake an idle loop.
  if (now_ - trimmedAt_ >= kTrimInterval) trimPools();
  return worked;
}

[[gnu::always_inline]] inline bool Loop::runJobs() {
  int count = 0;
  if (jobs_.empty()) return false;
  turnEndsAt_ = recentTime() + kTurnTime;
  do {
    jobs_.popFront()->run();
  } while (!jobs_.empty() && ++count < kJobsPerTurn && !turnIsOver());
  // Whatever came meanwhile is read before any more jobs run.
  descriptorsDue_ |= now_ >= turnEndsAt_;
  return true;
}

[[gnu::always_inline]] inline bool Loop::turn(int polls) {
  requireOwnProcess();
  if (inTurn_) [[unlikely]]
    raiseMisuse("the loop cannot be run from one of its own callbacks or handlers");
  struct Scope {
    Loop& loop;
    ~Scope() { loop.inTurn_ = false; }
  } scope{*this};
  inTurn_ = true;
  spinning_ = polls > 1 && waiting_ != Waiting::Sleep;
  armed_ = false;

  // What the host sent since the last turn leaves before anything is waited for.
  flush();
  bool worked = false;
  // The hints are for the way out with work, since that is what somebody waits for.
  while (isUnlikely(!(worked = pollEach(polled_))) && --polls > 0 && !descriptorsDue_ && jobs_.empty())
    pauseInSpin(polls >= kPollsPerSpin - kQuickPollsPerSpin);
  if (isUnlikely(descriptorsDue_)) worked |= pollDescriptors();
  worked |= runJobs();
  flush();
  return worked;
}

bool Loop::checkClock() {
  turnsSinceClock_ = 0;
  now();
  const Duration interval = linksOnDescriptors_ > 0 ? kTrafficInterval : kHousekeepingInterval;
  if (now_ - descriptorsPolledAt_ >= interval || timers_.maybeDue(now_)) descriptorsDue_ = true;
  return descriptorsDue_;
}

[[gnu::hot]] bool Loop::progress() {
  // A simulated clock stands still, so it cannot say when to look.
  if (!environment_->realTime()) descriptorsDue_ = true;
  const bool thorough = descriptorsDue_;
  const bool worked = turn(1);
  return !thorough && (descriptorsDue_ || checkClock()) ? turn(1) || worked : worked;
}

inline bool Loop::armEach() {
  while (Polled* polled = polled_.front()) {
    if (!polled->arm()) return false;
    polled->unlink();
  }
  return true;
}

[[gnu::hot]] bool Loop::arm() {
  requireOwnProcess();
  if (inTurn_ || !jobs_.empty() || !turnEnd_.empty()) return false;
  descriptorsDue_ = true;
  const bool quiet = armEach();
  if (!quiet || !jobs_.empty() || !turnEnd_.empty()) return false;
  environment_->wakeAt(timers_.next());
  ++counters_.sleeps;
  return armed_ = true;
}

[[gnu::hot]] void Loop::step(Patience& patience) {
  if (waiting_ == Waiting::Sleep || std::exchange(patience.exhausted, false)) {
    if (arm()) environment_->sleep();
    descriptorsDue_ = true;
  } else if (++turnsSinceClock_ >= kBusyTurnsPerClock) {
    checkClock();
  }
  if (turn(kPollsPerSpin)) {
    if (patience.spinUntil) fruitlessSpins_ = 0;
    patience.spinUntil.reset();
  } else if (waiting_ != Waiting::Sleep && !keepSpinning(patience)) {
    patience = {.exhausted = true};
  }
}

bool Loop::keepSpinning(Patience& patience) {
  checkClock();
  if (waiting_ == Waiting::Spin) return true;
  if (!patience.spinUntil) {
    // Each spin that found nothing halves the next, with a full one now and then to see if times have
    // changed.
    const uint32_t halvings = fruitlessSpins_ % 32 == 0 ? 0 : std::min(fruitlessSpins_, 8U);
    patience.spinUntil = after(now_, options_.spinTime / (1 << halvings));
  }
  if (now_ < *patience.spinUntil) return true;
  ++fruitlessSpins_;
  return false;
}

}  // namespace errand::detail
