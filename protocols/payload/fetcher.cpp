#include <errand/protocols/payload/fetcher.h>

#include <algorithm>

namespace errand::detail {

Fetcher::~Fetcher() {
  owner_ = nullptr;
  if (active_) abort(Error(ErrorCode::Declined, "the receiver declined the data"), Urgency::Now);
}

void Fetcher::start(PayloadSource& source) {
  const uint64_t sizeBytes = std::min(source.size(), destination_.sizeBytes);
  start(source, sizeBytes > 0 ? std::vector<Run>{{0, 0, sizeBytes}} : std::vector<Run>());
}

void Fetcher::start(PayloadSource& source, std::vector<Run> runs) {
  runs_ = std::move(runs);
  source_ = &source;
  active_ = true;
  staged_ = destination_.file.has_value();
  source.setListener(this);
  if (destination_.gate) destination_.gate->watch(watch_, *this);
  run();
}

void Fetcher::run() {
  busy_ = true;
  try {
    if (status_) advance();
  } catch (const std::bad_alloc&) {
    stop(currentExceptionAsError(), Urgency::Agreed);
  }
  busy_ = false;
  concludeIfDone();
}

void Fetcher::advance() {
  if (!destination_.status) return stop(Error(destination_.status.error()), Urgency::Agreed);
  if (const Gate* gate = destination_.gate.get(); gate != nullptr && gate->readyBytes() == 0) {
    if (!gate->status()) return stop(Error(gate->status().error()), Urgency::Agreed);
    // So that nobody else takes it meanwhile.
    if (source_->waiting()) source_->fetch(false);
    return;
  }
  if (!staged_ && !std::exchange(asked_, true)) fetchDirectly();
  if (!staged_ || !status_) return;
  if (!staging_) {
    staging_.emplace(loop_, destination_, static_cast<Job&>(*this));
    askedUpTo_ = placedUpTo_;
    asked_ = false;
  }
  writeFilledSlots();
  if (status_ && !asked_) addSlots();
}

void Fetcher::fetchDirectly() {
  const std::span<const Bytes> pieces = destination_.pieces;
  const std::optional<PieceIndex> index =
      pieces.size() > 1 ? std::optional(PieceIndex(pieces)) : std::nullopt;
  for (const Run& run : runs_) {
    for (uint64_t at = 0; at < run.sizeBytes;) {
      const uint64_t offset = run.destinationOffset + at;
      const Bytes room = index ? index->at(offset) : pieces[0].subspan(offset);
      const uint64_t sizeBytes = std::min<uint64_t>(room.size(), run.sizeBytes - at);
      source_->want({run.offset + at, sizeBytes, const_cast<std::byte*>(room.data())});
      at += sizeBytes;
    }
  }
  source_->fetch(true, destination_.kind);
}

void Fetcher::writeFilledSlots() {
  while (!staging_->empty()) {
    const Staging::Slot& slot = staging_->slots()[0];
    if (!slot.step.started() || slot.step.running()) break;
    if (!slot.step.status()) return stop(Error(slot.step.status().error()), Urgency::Agreed);
    owner_->onReceiveProgress(slot.offset, slot.memory.size());
    staging_->dropFirst();
  }
  for (Staging::Slot& slot : staging_->slots()) {
    if (!slot.step.started() && slot.end() <= placedUpTo_) staging_->write(slot);
  }
}

void Fetcher::addSlots() {
  bool added = false;
  for (; nextRun_ < runs_.size(); ++nextRun_) {
    const Run& run = runs_[nextRun_];
    while (askedUpTo_ < run.offset + run.sizeBytes) {
      if (!staging_->hasRoom()) return added ? source_->fetch(false) : void();
      const uint64_t at = std::max(askedUpTo_, run.offset) - run.offset;
      const size_t sizeBytes = std::min<uint64_t>(run.sizeBytes - at, Staging::kSlotBytes);
      const auto slot = staging_->add(run.offset + at, run.destinationOffset + at, sizeBytes);
      if (!slot) return stop(slot.error(), Urgency::Agreed);
      source_->want({run.offset + at, sizeBytes, (*slot)->bytes().data()});
      askedUpTo_ = (*slot)->end();
      added = true;
    }
  }
  asked_ = true;
  source_->fetch(true);
}

void Fetcher::abort(const Error& why, Urgency urgency) {
  if (!active_) return releaseDestination();
  const bool within = std::exchange(busy_, true);
  stop(why, urgency);
  busy_ = within;
  concludeIfDone();
}

void Fetcher::stop(const Error& why, Urgency urgency) {
  if (status_) status_ = why;
  // First, in case the device has put a copy behind the work that this holds back.
  destination_.gate.reset();
  if (source_ != nullptr) source_->abort(why, urgency);
  if (!staging_) return;
  for (Staging::Slot& slot : staging_->slots()) slot.step.withdraw();
  for (Staging::Slot& slot : staging_->slots()) {
    if (urgency == Urgency::Now) slot.step.wait();
  }
}

void Fetcher::concludeIfDone() {
  if (busy_ || source_ != nullptr) return;
  const auto matters = [this](const Staging::Slot& slot) { return status_.ok() || slot.step.running(); };
  if (staging_ && std::ranges::any_of(staging_->slots(), matters)) return;
  active_ = false;
  staging_.reset();
  watch_.unlink();
  Job::unlink();
  releaseDestination();
  if (owner_ != nullptr) owner_->onReceiveEnded(Status(status_));
}

void Fetcher::releaseDestination() {
  // Its owner may free it, which waits for the work that the gate holds back.
  destination_.gate.reset();
  destination_ = {};
}

void Fetcher::onReceiveEnded(const Status& status) {
  source_ = nullptr;
  if (!status) stop(status.error(), Urgency::Agreed);
  concludeIfDone();
}

void Fetcher::onReceiveProgress(uint64_t offset, uint64_t sizeBytes) {
  placedUpTo_ = offset + sizeBytes;
  if (staged_) return loop_.atTurnEnd(*this);
  if (owner_ != nullptr) owner_->onReceiveProgress(offset, sizeBytes);
}

void Fetcher::onDeviceRefused() {
  staged_ = true;
  loop_.atTurnEnd(*this);
}

}  // namespace errand::detail
