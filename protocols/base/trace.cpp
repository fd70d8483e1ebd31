#include <errand/protocols/base/trace.h>

#include <errand/protocols/base/link_writer.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

using wire::Kind;

std::string nameOf(Kind kind) {
  constexpr const char* kHandshake[] = {"Hello", "Welcome", "Reject",  "Offer",  "Answer",
                                        "Probe", "Select",  "Parting", "Switch", "Resume"};
  constexpr const char* kTraffic[] = {"Message", "Fragment", "Ack",   "Hold", "Admit",
                                      "Refuse",  "Withdraw", "CTS",   "FIN",  "Goodbye",
                                      "Redial",  "Distrust", "Parts", "Keys", "Window"};
  const auto number = static_cast<size_t>(kind);
  if (kind >= Kind::Hello && kind <= Kind::Resume)
    return kHandshake[number - static_cast<size_t>(Kind::Hello)];
  if (kind >= Kind::Message && kind <= Kind::Window)
    return kTraffic[number - static_cast<size_t>(Kind::Message)];
  return kind == Kind::Chunk ? "Chunk" : concat("kind 0x", formatHex(number, 2));
}

std::string describeMessage(FrameTag tag, ByteReader& reader, size_t sizeBytes) {
  const auto prefix = reader.read<wire::Prefix>();
  reader.takePadded(prefix.headerBytes);
  const uint32_t handler = tag >> 16;
  std::string text = handler >= wire::kFirstUserHandler ? concat(" id=", handler - wire::kFirstUserHandler)
                                                        : concat(" handler=", handler);
  text += concat((tag & wire::kSync) != 0 ? " sync" : "", " header=", prefix.headerBytes, " payload=");
  if ((tag & wire::kExtended) == 0) {
    text += concat(sizeBytes - sizeof prefix - roundUp(prefix.headerBytes, 8));
  } else {
    const auto extent = reader.read<wire::Extent>();
    text += concat(extent.payloadBytes, extent.payloadHasRts != 0 ? " rendezvous" : "");
    if (extent.attachments > 0) text += concat(" attachments=", extent.attachments);
  }
  return concat(text, " acked=", prefix.acked, " credit=", prefix.creditUnits);
}

std::string describeNotice(ByteReader& reader) {
  const auto notice = reader.read<wire::Notice>();
  const Status status = statusOf(notice, reader.rest());
  return concat(" message=", notice.message, notice.part != 0 ? concat(" part=", notice.part) : "",
                status ? "" : concat(" ", toString(status.error().code()), ": ", status.error().message()));
}

std::string describeFields(FrameTag tag, ByteReader& reader, size_t sizeBytes) {
  switch (wire::kindOf(tag)) {
    case Kind::Hello:
    case Kind::Welcome: {
      const auto greeting = reader.read<wire::Greeting>();
      return concat(" versions=", greeting.oldestVersion, "-", greeting.newestVersion);
    }
    case Kind::Message:
      return describeMessage(tag, reader, sizeBytes);
    case Kind::Fragment:
      return tag >> 16 != 0 ? concat(" part=", tag >> 16) : "";
    case Kind::Ack: {
      const auto ack = reader.read<wire::Ack>();
      return concat((tag & wire::kPing) != 0 ? " ping" : "", " acked=", ack.acked,
                    " credit=", ack.creditUnits);
    }
    case Kind::Cts: {
      const auto pull = reader.read<wire::Cts>();
      return concat(" message=", pull.message, " part=", pull.part, " from=", pull.from, " upTo=", pull.upTo,
                    pull.wantsKeys != 0 ? concat(" keys round=", pull.round, " done=", pull.doneUpTo) : "");
    }
    case Kind::Parts:
      return concat(" first=", reader.read<wire::PartsHead>().first);
    case Kind::Keys: {
      const auto head = reader.read<wire::KeysHead>();
      return concat(" message=", head.message, " part=", head.part, " offset=", head.offset,
                    " regions=", reader.rest().size() / sizeof(wire::Region));
    }
    case Kind::Window:
      return concat(" limit=", reader.read<wire::Window>().limitBytes);
    case Kind::Chunk: {
      const auto head = reader.read<wire::ChunkHead>();
      return concat(" message=", head.message, " part=", head.part(), " offset=", head.offset());
    }
    case Kind::Hold:
    case Kind::Admit:
    case Kind::Refuse:
    case Kind::Withdraw:
    case Kind::Fin:
    case Kind::Goodbye:
    case Kind::Redial:
    case Kind::Distrust:
      return describeNotice(reader);
    default:
      return {};
  }
}

}  // namespace

std::string describeFrame(FrameTag tag, Bytes start, size_t sizeBytes) {
  ByteReader reader(start);
  const std::string fields = describeFields(tag, reader, sizeBytes);
  return concat(nameOf(wire::kindOf(tag)), reader.ok() ? fields : " cut short", " (", sizeBytes, " B)");
}

void FrameTrace::log(const char* direction, FrameTag tag, Bytes start, size_t sizeBytes) const {
  loop_->log(LogLevel::Debug, concat(direction, peerName_, ": ", describeFrame(tag, start, sizeBytes)));
}

}  // namespace errand::detail
