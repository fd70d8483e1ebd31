#include <errand/rpc/server/load_shedder.h>

#include <errand/transport/base/text.h>

#include <algorithm>

namespace errand::detail {
namespace {

constexpr uint32_t kLeastSamples = 4;
// Any further methods share the last estimate. A peer can name any while an actor awaits its restart.
constexpr size_t kMaxMethods = 64;
constexpr size_t kMaxQueuesCounted = 64;

Error tooLate(Duration needed, Duration left) {
  return {ErrorCode::Overloaded,
          concat("the actor is overloaded: the call would need about ", formatDuration(needed), ", and has ",
                 formatDuration(left), " until its deadline")};
}

}  // namespace

Duration LoadShedder::Method::cost(bool overloaded) const {
  if (samples < kLeastSamples) return Duration(0);
  return overloaded ? mean : least;
}

LoadShedder::LoadShedder(const Mailbox& mailbox) : mailbox_(mailbox) {
  mailbox.forEach([this](const MailboxEntry& entry) { onQueued(entry); });
}

size_t LoadShedder::indexOf(const MailboxEntry& entry) {
  const uint64_t key = entry.methodKey();
  const auto found =
      std::find_if(methods_.begin(), methods_.end(), [&](const Method& method) { return method.key == key; });
  if (found != methods_.end()) return found - methods_.begin();
  if (methods_.size() < kMaxMethods) methods_.push_back({key});
  return methods_.size() - 1;
}

void LoadShedder::onQueued(const MailboxEntry& entry) {
  ++methods_[indexOf(entry)].waiting;
  ++waiting_;
}

void LoadShedder::onDequeued(const MailboxEntry& entry) {
  --methods_[indexOf(entry)].waiting;
  --waiting_;
}

bool LoadShedder::isOverloadedFor(const MailboxEntry& entry, TimePoint now) const {
  return now < overloadedUntil_ && entry.timeout <= overloadedUpTo_;
}

// Each other queue has a turn for each of this one's, while it lasts.
uint64_t LoadShedder::callsSurelyAhead(const EntryQueue& queue) const {
  uint64_t ahead = queue.size();
  size_t counted = 0;
  for (const EntryQueue& other : mailbox_.turns()) {
    if (counted++ == kMaxQueuesCounted) break;
    if (&other != &queue) ahead += std::min(other.size(), std::max<size_t>(queue.size(), 1));
  }
  return ahead;
}

Status LoadShedder::checkAdmission(const MailboxEntry& call, const EntryQueue& queue, TimePoint now) {
  if (call.timeout == kForever || waiting_ == 0) return {};
  const bool overloaded = isOverloadedFor(call, now);
  const Duration own = methods_[indexOf(call)].cost(overloaded);
  Duration work{};
  for (const Method& method : methods_) work += method.cost(overloaded) * method.waiting;

  // Under overload the other queues are filled again as they empty, and so never miss a turn.
  const uint64_t queues = mailbox_.queueCount() + (queue.size() == 0 ? 1 : 0);
  const uint64_t ahead = overloaded ? (queue.size() + 1) * queues - 1 : callsSurelyAhead(queue);
  const Duration needed = work / waiting_ * ahead + own;
  // The spare half takes up errors in the estimate, and the time that the call and its reply are on the way.
  if (needed <= (overloaded ? call.timeout / 2 : call.timeout)) return {};
  onMissed(call, now);
  return tooLate(needed, call.timeout);
}

Status LoadShedder::checkStart(const MailboxEntry& entry, TimePoint now) {
  const size_t index = indexOf(entry);
  // Turning it away must help another.
  if (entry.timeout != kForever && waiting_ > 0) {
    const bool overloaded = isOverloadedFor(entry, now);
    const Duration cost = methods_[index].cost(overloaded);
    // Its caller's clock started before it was read, which may have been a whole handler later.
    const Duration needed = overloaded && cost > Duration(0) ? cost * 3 / 2 + entry.timeout / 32 : cost;
    if (const Duration left = entry.passedOn.deadline - now; left < needed) {
      onMissed(entry, now);
      return tooLate(needed, left);
    }
  }
  measure(now);
  running_ = index;
  startedAt_ = now;
  return {};
}

void LoadShedder::measure(TimePoint now) {
  if (!running_) return;
  Method& method = methods_[*std::exchange(running_, std::nullopt)];
  const Duration taken = now - startedAt_;
  method.least = std::min(method.least, taken);
  method.samples = std::min(method.samples + 1, 4 * kLeastSamples);
  method.mean += (taken - method.mean) / method.samples;
}

void LoadShedder::onMissed(const MailboxEntry& entry, TimePoint now) {
  if (now >= overloadedUntil_) overloadedUpTo_ = {};
  // Inherited deadlines differ a little from call to call.
  overloadedUpTo_ =
      std::max(overloadedUpTo_, entry.timeout + std::min(entry.timeout / 2, kForever - entry.timeout));
  const Duration lasts = std::max(entry.timeout / 4, 2 * methods_[indexOf(entry)].cost(true));
  overloadedUntil_ = std::max(overloadedUntil_, after(now, lasts));
}

}  // namespace errand::detail
