#include <errand/protocols/messaging/tag_framing.h>

#include <errand/protocols/messaging/wire.h>

namespace errand::detail {
namespace {

// The word of an eager frame is its receipts, and above them this.
constexpr int kCreditShift = 32;
constexpr uint64_t kSyncBit = 1ULL << 48;

static_assert(sizeof(wire::Prefix) + sizeof(uint64_t) == TaggedFrame::kHeadBytes);

}  // namespace

std::optional<TaggedFrame> MessageFraming::describe(FrameTag tag, Bytes frame) {
  if (wire::kindOf(tag) != wire::Kind::Message) return std::nullopt;
  ++messages_;
  if (tag >> 16 != wire::kTagged) return std::nullopt;
  ByteReader reader(frame);
  const auto prefix = reader.read<wire::Prefix>();
  TaggedFrame tagged{TaggedFrame::Form::Announced, reader.read<uint64_t>()};
  if ((tag & wire::kExtended) == 0) {
    tagged.form = TaggedFrame::Form::Eager;
    tagged.word = prefix.acked | uint64_t{prefix.creditUnits} << kCreditShift |
                  ((tag & wire::kSync) != 0 ? kSyncBit : 0);
  } else if (const auto extent = reader.read<wire::Extent>();
             extent.payloadHasRts != 0 && reader.read<wire::Rts>().regions == 1) {
    const auto region = reader.read<wire::Region>();
    if (region.sizeBytes != extent.payloadBytes) return tagged;
    tagged.form = TaggedFrame::Form::Rendezvous;
    tagged.word = messages_;
    tagged.key = region.key;
  }
  return tagged;
}

FrameTag MessageFraming::restore(uint64_t tag, uint64_t word, std::byte* head) const {
  ByteWriter out(head);
  out.write(
      wire::Prefix{sizeof tag, static_cast<uint16_t>(word >> kCreditShift), static_cast<uint32_t>(word)});
  out.write(tag);
  return wire::messageTag(wire::kTagged) | ((word & kSyncBit) != 0 ? wire::kSync : 0);
}

// The device has said what the peer will say too, once its loop runs. The outbox ignores the repetition.
void MessageFraming::onFetched(uint64_t word, LinkSink& sink) const {
  const wire::Notice notice{word, 0, 0};
  sink.onFrame(wire::tagOf(wire::Kind::Admit), bytesOf(notice));
  sink.onFrame(wire::tagOf(wire::Kind::Fin), bytesOf(notice));
}

}  // namespace errand::detail
