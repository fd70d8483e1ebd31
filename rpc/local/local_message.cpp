#include <errand/rpc/local/local_message.h>

#include <errand/protocols/base/cursor.h>
#include <errand/transport/base/text.h>

#include <algorithm>

namespace errand::detail {
namespace {

// As much as one job copies, so that a large field does not stall the loop.
constexpr size_t kBytesPerStep = 256 << 10;

class LocalReferences final : public ReferenceSource {
 public:
  explicit LocalReferences(const ReferenceTable& table) {
    for (const AnyRef& ref : table)
      table_.push_back(ref ? RefAccess::make(RefAccess::reference(ref).duplicate()) : AnyRef());
  }
  ReferenceTable take(Bytes) override { return std::move(table_); }

 private:
  ReferenceTable table_;
};

/// Several segments, which are received before the message that has them can go.
class LocalSegments final : public PayloadSource {
 public:
  explicit LocalSegments(const Source& segments) : PayloadSource(segments.size()), segments_(segments) {}

  void receive(const Destination& destination) override {
    end(SourceCursor(segments_).copy(destination.bytes()));
  }
  std::optional<SharedBuffer> borrow() override { return std::nullopt; }

 private:
  void interrupt(const Error& error, Urgency) override { end(error); }
  void end(const Status& status) {
    state_ = State::Ended;
    status_ = status;
    if (listener_ != nullptr) listener_->onReceiveEnded(status);
  }

  const Source segments_;
};

class LocalBulk final : public PayloadSource, ParamsLoan, Job {
 public:
  LocalBulk(Loop& loop, const Attachment& attachment, OutgoingCall* lender)
      : PayloadSource(attachment.data.size()), loop_(loop), attachment_(attachment) {
    if (!attachment.owned) beginLoan(*lender);
  }
  ~LocalBulk() override = default;

  void receive(const Destination& destination) override {
    state_ = State::Receiving;
    cursor_ = DestinationCursor(destination);
    rest_ = attachment_.data.bytes().first(std::min(sizeBytes_, destination.size()));
    run();
  }

  std::optional<SharedBuffer> borrow() override {
    if (!attachment_.owned) return std::nullopt;
    SharedBuffer data = attachment_.data;
    loop_.counters().bytesBorrowed += sizeBytes_;
    end({});
    return data;
  }

 private:
  void run() override {
    const Bytes step = rest_.first(std::min(rest_.size(), kBytesPerStep));
    rest_ = rest_.subspan(step.size());
    loop_.counters().bytesMapped += step.size();
    const Status status = cursor_.copy(step);
    if (!status || rest_.empty()) return end(status);
    loop_.post(*this);
  }

  void recall(Urgency) override { abort(Error(ErrorCode::Cancelled, "the sender withdrew the data")); }
  void interrupt(const Error& error, Urgency) override { end(error); }

  void end(const Status& status) {
    state_ = State::Ended;
    status_ = status;
    Job::unlink();
    attachment_ = {};
    endLoan();
    if (listener_ != nullptr) listener_->onReceiveEnded(status);
  }

  Loop& loop_;
  Attachment attachment_;
  DestinationCursor cursor_;
  Bytes rest_;
};

}  // namespace

LocalMessage::LocalMessage(Loop& loop, BuiltMessage& message, OutgoingCall* lender)
    : loop_(loop), message_(message), lender_(lender) {
  const Source payload = message.payload();
  sizeBytes = payload.size();
  if (payload.isContiguous()) whole = payload.bytes();
  shape = message.shape();
  for (const Attachment& attachment : message.attachments())
    attachmentBytes.push_back(attachment.data.size());
  if (message.hasReferences()) references = std::make_unique<LocalReferences>(message.references());
}

Status LocalMessage::check() const {
  const Options& options = loop_.options();
  if (attachmentBytes.size() > wire::kMaxAttachments) {
    return Error(ErrorCode::TooLarge, concat("a message can carry ", wire::kMaxAttachments,
                                             " bulk fields, not ", attachmentBytes.size()));
  }
  for (const uint64_t fieldBytes : attachmentBytes) {
    if (fieldBytes > options.maxBulkBytes) return tooLarge(fieldBytes, "maxBulkBytes", options.maxBulkBytes);
  }
  return {};
}

ArrivingMessage::Parts LocalMessage::takeParts() {
  Parts parts;
  if (!whole) parts.payload = std::make_unique<LocalSegments>(message_.payload());
  for (const Attachment& attachment : message_.attachments())
    parts.attachments.push_back(std::make_unique<LocalBulk>(loop_, attachment, lender_));
  return parts;
}

}  // namespace errand::detail
