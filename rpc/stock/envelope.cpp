#include <errand/rpc/stock/envelope.h>

#include <errand/rpc/message/message_shape.h>
#include <errand/rpc/message/wire.h>
#include <errand/transport/base/text.h>

#include <cstring>

namespace errand::detail::stock {
namespace {

constexpr uint64_t kFarPointer = 2;

/// Struct and list pointers count from where they are. Null, far and capability pointers do not.
bool isRelative(uint64_t pointer) { return pointer != 0 && (pointer & 3) < kFarPointer; }

/// The pointer that means the same at word `to` as it does at word `from`.
uint64_t moved(uint64_t pointer, size_t from, size_t to) {
  if (!isRelative(pointer)) return pointer;
  return (pointer & ~uint64_t{UINT32_MAX}) | static_cast<uint32_t>(pointer + ((from - to) << 2));
}

kj::ArrayPtr<capnp::word> zeroed(const Block& block) {
  std::memset(block.data(), 0, block.size());
  return {reinterpret_cast<capnp::word*>(block.data()), block.size() / kWordBytes};
}

rpc::Exception::Type typeOf(ErrorCode code) {
  switch (code) {
    case ErrorCode::Overloaded:
    case ErrorCode::DeadlineExceeded:
      return rpc::Exception::Type::OVERLOADED;
    case ErrorCode::Disconnected:
    case ErrorCode::Stale:
      return rpc::Exception::Type::DISCONNECTED;
    case ErrorCode::Unimplemented:
      return rpc::Exception::Type::UNIMPLEMENTED;
    default:
      return rpc::Exception::Type::FAILED;
  }
}

ErrorCode codeOf(rpc::Exception::Type type) {
  switch (type) {
    case rpc::Exception::Type::OVERLOADED:
      return ErrorCode::Overloaded;
    case rpc::Exception::Type::DISCONNECTED:
      return ErrorCode::Disconnected;
    case rpc::Exception::Type::UNIMPLEMENTED:
      return ErrorCode::Unimplemented;
    default:
      return ErrorCode::Failed;
  }
}

}  // namespace

Envelope::Envelope(BlockPool& pool, size_t words)
    : block_(pool, words * kWordBytes), builder_(zeroed(block_)), root_(builder_.initRoot<rpc::Message>()) {}

void Envelope::placeContentIn(capnp::AnyStruct::Reader parent) {
  contentPointer_ = (pointersOf(parent) - block_.data()) / kWordBytes;
}

Bytes Envelope::bytes() {
  return block_.bytes().first(builder_.getSegmentsForOutput()[0].size() * kWordBytes);
}

void Envelope::wrap(std::byte* segment, size_t contentBytes) {
  const Bytes own = bytes();
  const size_t shift = contentBytes / kWordBytes - 1, place = shift + contentPointer_;
  copyBytes(segment + contentBytes, own.subspan(kWordBytes));
  ByteWriter(segment + place * kWordBytes).write(moved(loadOnce<uint64_t>(segment), 0, place));
  ByteWriter(segment).write(moved(loadOnce<uint64_t>(own.data()), shift, 0));
}

const std::byte* pointersOf(capnp::AnyStruct::Reader parent) {
  return reinterpret_cast<const std::byte*>(parent.getDataSection().end());
}

void unwrap(std::span<const Bytes> segments, rpc::Payload::Reader payload) {
  const std::byte* place = payload.hasContent() ? pointersOf(payload) : nullptr;
  uint64_t root = place != nullptr ? loadOnce<uint64_t>(place) : 0;
  if (isRelative(root)) {
    size_t index = 0;
    while (place >= segments[index].data() + segments[index].size()) ++index;
    const size_t word = (place - segments[index].data()) / kWordBytes;
    root = index == 0 ? moved(root, word, 0) : index << 32 | word << 3 | kFarPointer;
  }
  ByteWriter(const_cast<std::byte*>(segments[0].data())).write(root);
}

void writeException(const Error& error, rpc::Exception::Builder exception) {
  const rpc::Exception::Type type = typeOf(error.code());
  exception.setType(type);
  const std::string reason =
      codeOf(type) == error.code() ? error.message() : concat(toString(error.code()), ": ", error.message());
  // Some languages refuse text that is not UTF-8, and each byte that is escaped takes four.
  const std::string text = printable(reason, Envelope::kMaxReasonBytes);
  size_t size = std::min(text.size(), Envelope::kMaxReasonBytes);
  while (size < text.size() && size > 0 && (text[size] & 0xc0) == 0x80) --size;
  exception.setReason(text.substr(0, size).c_str());
}

Error readException(rpc::Exception::Reader exception) {
  const capnp::Text::Reader reason = exception.getReason();
  return {codeOf(exception.getType()), printable({reason.begin(), reason.size()}, Envelope::kMaxReasonBytes)};
}

FieldPath readPath(rpc::PromisedAnswer::Reader answer) {
  const auto steps = answer.getTransform();
  if (steps.size() > wire::kMaxPathFields) raiseViolation("a promised field is nested too deeply");
  FieldPath path;
  for (const auto step : steps) {
    if (step.isGetPointerField()) {
      path.push_back(step.getGetPointerField());
    } else if (!step.isNoop()) {
      raiseViolation("a promised answer has an unknown transform");
    }
  }
  return path;
}

void raiseViolation(std::string_view what) {
  raise(Error(ErrorCode::Protocol, concat("Cap'n Proto RPC was violated: ", what)));
}

}  // namespace errand::detail::stock
