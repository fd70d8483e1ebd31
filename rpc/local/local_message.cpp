#include <errand/rpc/local/local_message.h>

#include <errand/protocols/payload/local_source.h>
#include <errand/transport/base/text.h>

#include <algorithm>

namespace errand::detail {
namespace {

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

  std::optional<SharedBuffer> borrow() override { return std::nullopt; }

 private:
  void onFetch(bool) override { end(SourceCursor(segments_).copy({wanted_.front().to, sizeBytes_})); }
  void interrupt(const Error& error, Urgency) override { end(error); }
  void end(const Status& status) {
    state_ = State::Ended;
    status_ = status;
    if (listener_ != nullptr) listener_->onReceiveEnded(status);
  }

  const Source segments_;
};

class LocalBulk final : public LocalSource, ParamsLoan {
 public:
  LocalBulk(Loop& loop, const Attachment& attachment, OutgoingCall* lender) : LocalSource(loop, attachment) {
    if (!attachment.owned) beginLoan(*lender);
  }

 private:
  void recall(Urgency) override { abort(Error(ErrorCode::Cancelled, "the sender withdrew the data")); }
  void onCopied(uint64_t sizeBytes) override { loop_.counters().bytesMapped += sizeBytes; }
  void onReleased() override { endLoan(); }
};

}  // namespace

LocalMessage::LocalMessage(Loop& loop, BuiltMessage& message, OutgoingCall* lender)
    : loop_(loop), message_(message), lender_(lender) {
  const Source payload = message.payload();
  sizeBytes = payload.size();
  if (payload.isContiguous()) whole = payload.bytes();
  shape = message.shape();
  for (const Attachment& attachment : message.attachments()) attachmentBytes.push_back(attachment.size());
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
