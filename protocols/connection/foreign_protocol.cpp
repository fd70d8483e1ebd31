#include <errand/protocols/connection/foreign_protocol.h>

#include <errand/protocols/base/wire.h>
#include <errand/protocols/connection/handshake.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

bool startsWithErrandHello(Bytes stream) {
  ByteReader reader(stream);
  reader.take(sizeof(uint32_t));
  return reader.read<FrameTag>() == wire::tagOf(wire::Kind::Hello) && reader.read<uint64_t>() == wire::kMagic;
}

ByteVector errandReject(const Error& why) {
  const ByteVector body = Handshake::rejectionOf(why);
  ByteVector frame(8 + roundUp(body.size(), 8));
  ByteWriter out(frame.data());
  out.write<uint32_t>(body.size());
  out.write(wire::tagOf(wire::Kind::Reject));
  out.put(body);
  return frame;
}

// This layer has no Cap'n Proto library, so the Message of rpc.capnp is written word by word.
ByteVector capnpAbort(std::string_view reason) {
  constexpr uint64_t kStructOfOneWordAndOnePointer = 0x0001'0001ULL << 32, kListOfBytes = 2ULL << 32 | 1;
  constexpr uint64_t kAbort = 1, kTypeFailed = 0;
  const uint64_t textBytesWithZero = reason.size() + 1, words = 5 + roundUp(textBytesWithZero, 8) / 8;
  ByteVector message(8 + words * 8);
  ByteWriter out(message.data());
  for (const uint64_t word :
       {words << 32, kStructOfOneWordAndOnePointer, kAbort, kStructOfOneWordAndOnePointer, kTypeFailed,
        textBytesWithZero << 35 | kListOfBytes})
    out.write(word);
  out.put(textBytes(reason));
  return message;
}

}  // namespace errand::detail
