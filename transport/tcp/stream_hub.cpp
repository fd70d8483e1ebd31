#include <errand/transport/tcp/stream_hub.h>

#include <errand/transport/tcp/stream_link.h>

namespace errand::detail {
namespace {

constexpr uint32_t kMaxPollsPerSurvey = 32;
// A wait this long has room for a system call or two.
constexpr Duration kChoreTime = std::chrono::microseconds(1);
// After this many, a few milliseconds' worth, the link is left to the descriptors.
constexpr uint32_t kMaxEmptyPolls = 20'000;

}  // namespace

void StreamHub::heard(StreamLink& link) {
  emptyPolls_ = 0;
  if (isUnlikely(lastHeard_ != &link) || isUnlikely(!unwatched())) extendRun(link);
}

[[gnu::hot]] void StreamHub::extendRun(StreamLink& link) {
  // While links take turns, the others must be surveyed on every poll.
  pollsPerSurvey_ = lastHeard_ == &link ? std::min(pollsPerSurvey_ + 1, kMaxPollsPerSurvey) : 1;
  if (lastHeard_ != &link) endRun();
  lastHeard_ = &link;
  if (!loop_.environment().realTime()) return;
  loop_.startPolling(*this);
  if (!unwatched() && ++readsInRun_ == kReadsOfALongRun) link.needReadable(false);
}

void StreamHub::endRun() {
  answer_ = Answer::NotDue;
  loop_.endHostWatch(*this);
  if (unwatched()) lastHeard_->needReadable(true);
  readsInRun_ = 0;
}

// Flattened, since after a system call every return is mispredicted.
[[gnu::hot, gnu::flatten]] bool StreamHub::poll() {
  if (lastHeard_ == nullptr || ++emptyPolls_ > kMaxEmptyPolls) [[unlikely]] {
    endRun();
    unlink();
    return false;
  }
  if (answer_ != Answer::NotDue && waitsForAnswer()) return false;
  if (answer_ == Answer::NotDue) {
    if (++polls_ % pollsPerSurvey_ == 0) loop_.pollDescriptorsSoon();
    if (!unwatched() && loop_.descriptorsDue()) return false;
  }
  // A handler may write again while the link is reading.
  const Answer stage = std::exchange(answer_, Answer::NotDue);
  if (isUnlikely(!lastHeard_->receive(stage != Answer::NotDue && answerTime_.wait() >= kChoreTime))) {
    if (stage != Answer::NotDue && answer_ == Answer::NotDue) answer_ = Answer::Late;
    return false;
  }
  if (stage == Answer::Awaited) answerTime_.onFound();
  if (isUnlikely(stage == Answer::Late)) answerTime_.onFoundAfter(waited_);
  return true;
}

bool StreamHub::waitsForAnswer() {
  // What has arrived is read before a timer judges its sender.
  if (!unwatched() || !loop_.spinsOnlyFor(*this) || loop_.timersMayBeDue()) {
    answer_ = Answer::NotDue;
    return false;
  }
  const TimePoint now = loop_.now();
  if (answer_ == Answer::Asked) {
    answer_ = Answer::Awaited;
    waitBegan_ = now;
    // The chores are done now, when they delay nothing.
    lastHeard_->stream_->finishRead();
    if (answerTime_.wait() >= kChoreTime) loop_.pollDescriptorsSoon();
  }
  waited_ = now - waitBegan_;
  if (waited_ > AnswerTime::kLongest) answer_ = Answer::NotDue;
  return waited_ < answerTime_.wait();
}

[[gnu::hot]] bool StreamHub::arm() {
  answer_ = Answer::NotDue;
  const int descriptor =
      lastHeard_ != nullptr && loop_.hostCanWatch() ? lastHeard_->stream_->descriptor() : -1;
  if (descriptor < 0 || (unwatched() && !loop_.startHostWatch(*this, descriptor))) endRun();
  if (pollsPerSurvey_ == kMaxPollsPerSurvey) loop_.expectWakeFrom(this);
  return true;
}

}  // namespace errand::detail
