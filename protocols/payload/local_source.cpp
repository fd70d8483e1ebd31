#include <errand/protocols/payload/local_source.h>

namespace errand::detail {
namespace {

constexpr size_t kBytesPerStep = 256 << 10;
// Of memory that only its kind can copy.
constexpr size_t kBounceBytes = 64 << 10;

}  // namespace

LocalSource::LocalSource(Loop& loop, Attachment attachment)
    : PayloadSource(attachment.size()), loop_(loop), attachment_(std::move(attachment)) {
  relayed = attachment_.relayed();
}

std::optional<SharedBuffer> LocalSource::borrow() {
  if (!attachment_.owned || attachment_.more) return std::nullopt;
  SharedBuffer data = attachment_.data;
  loop_.counters().bytesBorrowed += sizeBytes_;
  end({});
  return data;
}

void LocalSource::onFetch(bool first) {
  if (first) supply_.emplace(loop_, attachment_.memory(), attachment_.more, supplyJob_).bringToHost();
  if (device() != nullptr) return refuseDevice();
  for (ByteRange range; (range = wanted_.runFrom(askedUpTo_)).sizeBytes > 0;)
    supply_->want(range.offset, askedUpTo_ = range.offset + range.sizeBytes);
  if (!Job::linked()) run();
}

void LocalSource::run() {
  if (const Status status = supply_->status(); !status) return end(status);
  for (uint64_t leftBytes = kBytesPerStep; !wanted_.empty();) {
    if (leftBytes == 0) return loop_.post(*this);
    const Result<uint64_t> copied = copyNext(leftBytes);
    if (!copied) return end(copied.error());
    if (*copied == 0) return;
    leftBytes -= *copied;
  }
  if (hasAll()) end({});
}

Result<uint64_t> LocalSource::copyNext(uint64_t mostBytes) {
  const uint64_t offset = wanted_.front().offset;
  Supply::Ready ready = supply_->at(offset);
  mostBytes = std::min({mostBytes, ready.sizeBytes, wanted_.front().sizeBytes});
  if (mostBytes == 0) return 0;
  Bytes bytes = ready.cursor.here();
  Block bounce;
  if (bytes.empty()) {
    bounce = Block(loop_.blocks(), std::min(mostBytes, kBounceBytes));
    if (Status status = ready.cursor.copy(bounce.bytes()); !status) return status.error();
    bytes = bounce.bytes();
  }
  bytes = bytes.first(std::min(bytes.size(), mostBytes));
  if (const auto rest = store(offset, bytes); !rest) return rest.error();
  onCopied(bytes.size());
  supply_->release(offset + bytes.size());
  return bytes.size();
}

void LocalSource::end(const Status& status) {
  state_ = State::Ended;
  status_ = status;
  supply_.reset();
  Job::unlink();
  supplyJob_.unlink();
  attachment_ = {};
  onReleased();
  if (listener_ != nullptr) listener_->onReceiveEnded(status);
}

}  // namespace errand::detail
