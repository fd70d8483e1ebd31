#include <errand/rpc/bulk.h>

#include <errand/protocols/receive/payload_source.h>
#include <errand/transport/base/text.h>
#include <errand/transport/loop.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand {
namespace {

using namespace detail;

/// Brings a payload receive into the caller's memory, if T is void, and otherwise into a buffer that becomes
/// the T.
template <class T>
class Fetch : public ValueOperation<T>, PayloadSource::Listener {
 public:
  using ValueOperation<T>::ValueOperation;

  /// Takes the payload receive or the buffer, unless it fails before it starts.
  void start(std::unique_ptr<PayloadSource>& incoming, Buffer& fetched, uint64_t sizeBytes,
             MutableBytes destination) {
    if (sizeBytes == 0) return deliver();
    if (fetched.size() > 0) return handOver(fetched, destination);
    if (!incoming || !incoming->waiting()) {
      const bool failed = incoming && !incoming->status();
      return this->finish(
          failed ? incoming->status()
                 : Error(ErrorCode::InvalidArgument, "the bulk field has been fetched or declined"));
    }
    if constexpr (std::is_same_v<T, SharedBuffer>) {
      if (auto borrowed = incoming->borrow()) return this->succeed(*std::move(borrowed));
    }
    if constexpr (!std::is_void_v<T>) {
      auto buffer = this->scheduler()->loop().buffers().allocateForReceiving(sizeBytes);
      if (!buffer) return this->finish(buffer.error());
      buffer_ = *std::move(buffer);
      destination = buffer_.bytes();
    }
    if (destination.size() < sizeBytes)
      return this->finish(tooLarge(sizeBytes, "the destination", destination.size()));
    this->scheduler()->current().adopt(*this);
    if (this->done()) return;
    this->retain();
    incoming_ = std::move(incoming);
    incoming_->setListener(this);
    incoming_->receive(destination);
  }

  void cancel(const Error& why, Urgency urgency) override {
    // Memory of its own can take its time to come free.
    if (!std::is_void_v<T> || !incoming_) this->finish(why);
    if (incoming_) incoming_->abort(why, std::is_void_v<T> ? urgency : Urgency::Agreed);
  }

 private:
  std::string_view label() const override { return "a bulk field"; }
  void handOver(Buffer& fetched, MutableBytes destination) {
    if constexpr (std::is_void_v<T>) {
      if (destination.size() < fetched.size())
        return this->finish(tooLarge(fetched.size(), "the destination", destination.size()));
      copyBytes(destination.data(), std::exchange(fetched, {}).bytes());
    }
    buffer_ = std::move(fetched);
    deliver();
  }

  void deliver() {
    if constexpr (std::is_void_v<T>) {
      this->succeed();
    } else {
      this->succeed(T(std::move(buffer_)));
    }
  }

  void onReceiveEnded(const Status& status) override {
    if (status) {
      deliver();
    } else {
      this->finish(status);
    }
    this->release();
  }

  Buffer buffer_;
  std::unique_ptr<PayloadSource> incoming_;
};

}  // namespace

void BulkName::requireIn(uint64_t owner, size_t attachments) const {
  if (slot == 0 || (message == owner && slot <= attachments)) return;
  raiseMisuse(message != owner && message != 0
                  ? "the bulk field belongs to another message: copying a field does not copy its bytes, so "
                    "read them and attach() them"
                  : "the bulk field names no data in this message; a field must be set from attach()");
}

IncomingBulk::IncomingBulk(Scheduler& scheduler, std::unique_ptr<PayloadSource> incoming, Buffer fetched,
                           uint64_t sizeBytes)
    : scheduler_(&scheduler),
      incoming_(std::move(incoming)),
      fetched_(std::move(fetched)),
      sizeBytes_(sizeBytes) {}

IncomingBulk::IncomingBulk(IncomingBulk&&) noexcept = default;

IncomingBulk& IncomingBulk::operator=(IncomingBulk other) noexcept {
  std::swap(scheduler_, other.scheduler_);
  std::swap(incoming_, other.incoming_);
  std::swap(fetched_, other.fetched_);
  sizeBytes_ = other.sizeBytes_;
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

template <class T>
Pending<T> IncomingBulk::fetch(MutableBytes destination) {
  if (!scheduler_) raiseMisuse("the bulk field has been moved from");
  const auto operation = makeOperation<Fetch<T>>(scheduler_.get());
  operation->start(incoming_, fetched_, sizeBytes_, destination);
  return Pending<T>(*operation);
}

Pending<void> IncomingBulk::readInto(MutableBytes destination) { return fetch<void>(destination); }
Pending<Buffer> IncomingBulk::read() { return fetch<Buffer>({}); }
Pending<SharedBuffer> IncomingBulk::borrow() { return fetch<SharedBuffer>({}); }

}  // namespace errand
