#include <errand/rpc/bulk.h>

#include <errand/protocols/payload/fetcher.h>
#include <errand/protocols/payload/local_source.h>
#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand {

using namespace detail;

/// Brings a field to the caller's destination, if T is void, and otherwise into a buffer that becomes the T.
/// One that fails before it starts leaves the field as it was.
template <class T>
class IncomingBulk::Fetch : public ValueOperation<T>, PayloadSource::Listener, Timer {
 public:
  using ValueOperation<T>::ValueOperation;

  static Rc<Fetch> make(IncomingBulk& field) { return makeOperation<Fetch>(&field.scheduler()); }

  /// `progress` follows how much of the destination is filled.
  void startWhole(IncomingBulk& field, BulkData destination, std::shared_ptr<Gate> progress = nullptr) {
    progress_ = std::move(progress);
    if (destination.status && destination.sizeBytes < field.size())
      destination.status = tooLarge(field.size(), "the destination", destination.sizeBytes);
    start(field, std::move(destination), std::nullopt);
  }

  void startRanges(IncomingBulk& field, BulkData destination, std::span<const ByteRange> ranges) {
    auto runs = runsFor(ranges, field.size(), destination.sizeBytes);
    if (!runs) return end(destination.status ? runs.status() : destination.status);
    start(field, std::move(destination), *std::move(runs));
  }

  void startNew(IncomingBulk& field, MemoryKind* kind) {
    if (Status status = field.checkAvailable(); !status || field.size() == 0) return end(status);
    if (kind == nullptr && field.fetched_.size() > 0) {
      buffer_ = std::move(field.fetched_);
      field.decline();
      return end({});
    }
    if constexpr (std::is_same_v<T, SharedBuffer>) {
      if (auto borrowed = field.incoming_->borrow()) return this->succeed(*std::move(borrowed));
    }
    Result<Buffer> buffer = kind != nullptr ? allocateIn(*kind, field.size())
                                            : loop().buffers().allocateForReceiving(field.size());
    if (!buffer) return end(buffer.status());
    buffer_ = *std::move(buffer);
    start(field, BulkDestination(buffer_).take(), std::nullopt);
  }

  void cancel(const Error& why, Urgency urgency) override {
    // Memory of its own can take its time to come free.
    if (!fetcher_) return end(why);
    if (!std::is_void_v<T>) this->finish(why);
    fetcher_->abort(why, std::is_void_v<T> ? urgency : Urgency::Agreed);
  }

 private:
  std::string_view label() const override { return "a bulk field"; }
  Loop& loop() const { return this->scheduler()->loop(); }

  void start(IncomingBulk& field, BulkData destination, std::optional<std::vector<Run>> runs) {
    if (destination.status) destination.status = field.checkAvailable();
    prepareDestination(loop(), destination);
    if (!destination.status || field.size() == 0) return end(destination.status);
    this->scheduler()->current().adopt(*this);
    if (this->done()) return;
    const TimePoint deadline = field.fetched_.size() > 0 ? kNever : field.deadline_;
    source_ = field.takeSource();
    this->retain();
    fetcher_.emplace(loop(), std::move(destination), static_cast<Listener&>(*this));
    runs ? fetcher_->start(*source_, *std::move(runs)) : fetcher_->start(*source_);
    if (this->done() || deadline == kNever) return;
    loop().now() < deadline ? loop().startTimerAt(*this, deadline) : run();
  }

  void run() override {
    Rc<Operation>(this)->cancel(
        Error(ErrorCode::DeadlineExceeded, "the deadline passed before the bulk field was fetched",
              Delivery::Delivered),
        Urgency::Agreed);
  }

  void end(const Status& status) {
    Timer::stop();
    if (progress_)
      std::exchange(progress_, nullptr)
          ->settle(status ? status : status.error().withContext("the field that is being copied"));
    if (!status) return this->finish(status);
    if constexpr (std::is_void_v<T>) {
      this->succeed();
    } else {
      this->succeed(T(std::move(buffer_)));
    }
  }

  void onReceiveProgress(uint64_t offset, uint64_t sizeBytes) override {
    if (progress_) progress_->advance(offset + sizeBytes);
  }

  void onReceiveEnded(const Status& status) override {
    end(status);
    this->release();
  }

  Buffer buffer_;
  std::shared_ptr<Gate> progress_;
  std::unique_ptr<PayloadSource> source_;
  std::optional<Fetcher> fetcher_;
};

void BulkName::requireIn(uint64_t owner, size_t attachments) const {
  if (slot == 0 || (message == owner && slot <= attachments)) return;
  raiseMisuse(message != owner && message != 0
                  ? "the bulk field belongs to another message: copying a field does not copy its bytes, so "
                    "attach() what its forward() gives"
                  : "the bulk field names no data in this message; a field must be set from attach()");
}

IncomingBulk::IncomingBulk(Scheduler& scheduler, std::unique_ptr<PayloadSource> incoming, Buffer fetched,
                           uint64_t sizeBytes, TimePoint deadline)
    : scheduler_(&scheduler),
      incoming_(std::move(incoming)),
      fetched_(std::move(fetched)),
      sizeBytes_(sizeBytes),
      deadline_(deadline) {}

IncomingBulk::IncomingBulk(IncomingBulk&&) noexcept = default;

IncomingBulk& IncomingBulk::operator=(IncomingBulk other) noexcept {
  std::swap(scheduler_, other.scheduler_);
  std::swap(incoming_, other.incoming_);
  std::swap(fetched_, other.fetched_);
  sizeBytes_ = other.sizeBytes_;
  deadline_ = other.deadline_;
  return *this;
}

IncomingBulk::~IncomingBulk() { decline(); }

void IncomingBulk::decline() {
  // A child must leave the parent's connections alone.
  [[maybe_unused]] const PayloadSource* leaked =
      incoming_ && scheduler_->inForkedChild() ? incoming_.release() : nullptr;
  incoming_.reset();
  fetched_ = {};
}

Scheduler& IncomingBulk::scheduler() const {
  if (!scheduler_) raiseMisuse("the bulk field has been moved from");
  return *scheduler_;
}

Status IncomingBulk::checkAvailable() const {
  if (sizeBytes_ == 0 || fetched_.size() > 0 || (incoming_ && incoming_->waiting())) return {};
  if (incoming_ && !incoming_->status()) return incoming_->status();
  return Error(ErrorCode::InvalidArgument, "the bulk field has been fetched or declined");
}

std::unique_ptr<PayloadSource> IncomingBulk::takeSource() {
  if (fetched_.size() > 0)
    incoming_ = std::make_unique<LocalSource>(scheduler_->loop(), Attachment{std::move(fetched_), true});
  return std::move(incoming_);
}

IncomingBulk& IncomingBulk::timeout(SaturatingDuration timeout) {
  return deadline(after(scheduler().loop().now(), timeout));
}

IncomingBulk& IncomingBulk::deadline(TimePoint deadline) {
  deadline_ = deadline;
  return *this;
}

Pending<void> IncomingBulk::readInto(BulkDestination destination) {
  const auto fetch = Fetch<void>::make(*this);
  fetch->startWhole(*this, std::move(destination).take());
  return Pending<void>(*fetch);
}

Pending<void> IncomingBulk::readInto(BulkDestination destination, uint64_t offset) {
  const ByteRange range{offset, destination.size()};
  return readInto(std::move(destination), {&range, 1});
}

Pending<void> IncomingBulk::readInto(BulkDestination destination, std::span<const ByteRange> ranges) {
  const auto fetch = Fetch<void>::make(*this);
  fetch->startRanges(*this, std::move(destination).take(), ranges);
  return Pending<void>(*fetch);
}

Pending<Buffer> IncomingBulk::read() {
  const auto fetch = Fetch<Buffer>::make(*this);
  fetch->startNew(*this, nullptr);
  return Pending<Buffer>(*fetch);
}

Pending<Buffer> IncomingBulk::read(MemoryKind& kind) {
  const auto fetch = Fetch<Buffer>::make(*this);
  fetch->startNew(*this, &kind);
  return Pending<Buffer>(*fetch);
}

Pending<SharedBuffer> IncomingBulk::borrow() {
  const auto fetch = Fetch<SharedBuffer>::make(*this);
  fetch->startNew(*this, nullptr);
  return Pending<SharedBuffer>(*fetch);
}

BulkSource IncomingBulk::forward() {
  const Rc<Scheduler> node(&scheduler());
  BulkData data;
  data.status = checkAvailable();
  if (!data.status || sizeBytes_ == 0) return BulkSource(std::move(data));
  if (fetched_.size() > 0) {
    data.add(std::exchange(fetched_, {}));
  } else {
    data.sizeBytes = sizeBytes_;
    data.relayed = incoming_->relayed;
    data.upstream.reset(incoming_.release(), [node](const PayloadSource* source) {
      if (!node->inForkedChild()) delete source;
    });
  }
  data.loop = &node->loop();
  return BulkSource(std::move(data));
}

BulkCopy IncomingBulk::tee(BulkDestination destination) {
  const auto fetch = Fetch<void>::make(*this);
  BulkData into = std::move(destination).take();
  BulkData copy = into.first(sizeBytes_);
  copy.relayed = incoming_ && incoming_->relayed;
  copy.loop = &scheduler_->loop();
  copy.gate = std::make_shared<Gate>(scheduler_->loop());
  fetch->startWhole(*this, std::move(into), copy.gate);
  if (copy.status) copy.status = copy.gate->status();
  return {Pending<void>(*fetch), BulkSource(std::move(copy))};
}

}  // namespace errand
