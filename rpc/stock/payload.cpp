#include <errand/rpc/stock/payload.h>

#include <errand/protocols/base/cursor.h>
#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/server/incoming_call.h>
#include <errand/rpc/stock/envelope.h>
#include <errand/transport/base/text.h>

namespace errand::detail::stock {
namespace {

constexpr uint64_t kNullPointer = 0, kFirstCapability = 3;
// About what the node keeps for a capability, whose descriptor can be as small as two words.
constexpr uint64_t kBytesPerReference = 512;

class DecodedReferences final : public ReferenceSource {
 public:
  explicit DecodedReferences(ReferenceTable table) : table_(std::move(table)) {}
  ReferenceTable take(Bytes) override { return std::move(table_); }

 private:
  ReferenceTable table_;
};

class WholeMessage final : public ArrivingMessage {
 public:
  explicit WholeMessage(Payload& payload) {
    const auto segments = payload.segments();
    sizeBytes = payload.sizeBytes();
    whole = Bytes(segments[0].data(), sizeBytes);
    for (size_t i = 0; segments.size() > 1 && i < segments.size(); ++i)
      segmentWords_.push_back(segments[i].size() / kWordBytes);
    shape.segmentWords = std::as_bytes(std::span(segmentWords_));
    if (!payload.references.empty())
      references = std::make_unique<DecodedReferences>(std::move(payload.references));
  }
  Parts takeParts() override { return {}; }

 private:
  std::vector<uint32_t> segmentWords_;
};

}  // namespace

Payload::Payload() : first_(bytesOf(kNullPointer)) {}

Payload Payload::ofOneCapability() { return Payload(bytesOf(kFirstCapability)); }

Payload::Payload(std::span<const Bytes> segments) : first_(segments[0]) {
  if (segments.size() > 1) all_.assign(segments.begin(), segments.end());
}

Payload::Payload(BuiltMessage& message) {
  SourceCursor cursor(message.payload());
  first_ = cursor.piece();
  for (ByteReader table(message.shape().segmentWords); !table.rest().empty();) {
    all_.push_back(cursor.piece().first(table.read<uint32_t>() * kWordBytes));
    cursor.skip(all_.back().size());
  }
  if (message.hasReferences()) references = message.references();
}

uint64_t Payload::sizeBytes() const {
  uint64_t total = 0;
  for (const Bytes& segment : segments()) total += segment.size();
  return total;
}

uint64_t Payload::costBytes() const { return sizeBytes() + references.size() * kBytesPerReference; }

void Payload::keep() {
  if (!kept_.empty()) return;
  kept_.resize(sizeBytes());
  ByteWriter out(kept_.data());
  for (Bytes& segment : all_.empty() ? std::span(&first_, 1) : std::span(all_)) {
    out.put(segment);
    segment = {out.at() - segment.size(), segment.size()};
  }
}

std::optional<uint32_t> Payload::capabilityAt(const FieldPath& path) const try {
  SegmentReader reader(segments(), wire::kMaxPathFields);
  capnp::AnyPointer::Reader pointer = reader.getRoot<capnp::AnyPointer>();
  const std::byte* place = segments()[0].data();
  for (const uint16_t field : path) {
    auto parent = pointer.getAs<capnp::AnyStruct>();
    if (field >= parent.getPointerSection().size()) return std::nullopt;
    pointer = parent.getPointerSection()[field];
    place = pointersOf(parent) + field * kWordBytes;
  }
  const auto word = loadOnce<uint64_t>(place);
  if (static_cast<uint32_t>(word) != kFirstCapability) return std::nullopt;
  return word >> 32;
} catch (const kj::Exception&) {
  return std::nullopt;
}

bool Payload::isSmall() const {
  return all_.empty() && references.empty() && ReceivedMessage::isSmall(first_.size());
}

Status Payload::admitTo(IncomingCall& call) {
  if (isSmall()) return call.admit(first_);
  WholeMessage message(*this);
  return call.admit(message);
}

void Payload::replyTo(OutgoingCall& call) {
  if (isSmall()) return call.onReply(first_);
  WholeMessage message(*this);
  call.onReply(message);
}

Status checkSize(uint64_t sizeBytes, size_t references, const Options& options) {
  const uint64_t total = sizeBytes + Envelope::wordsFor(references) * kWordBytes;
  if (total <= options.maxMessageBytes) return {};
  return tooLarge(total, "maxMessageBytes", options.maxMessageBytes)
      .withContext("over Cap'n Proto RPC, a message holds its bulk fields too");
}

}  // namespace errand::detail::stock
