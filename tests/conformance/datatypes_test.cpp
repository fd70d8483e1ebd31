// Scatter lists, generic datatypes and memory kinds, and the choice of protocol for each.
#include <sys/mman.h>
#include <unistd.h>

#include "worker_rig.h"

namespace errand::test {
namespace {

/// A generic datatype, which insists on being streamed in order.
struct Stream final : Packer, Unpacker {
  explicit Stream(MutableBytes over) : bytes(over) {}

  Status pack(uint64_t offset, MutableBytes into) override {
    std::memcpy(into.data(), &bytes[offset], into.size());
    return advance(offset, into.size());
  }
  Status unpack(uint64_t offset, Bytes piece) override {
    std::memcpy(&bytes[offset], piece.data(), piece.size());
    return advance(offset, piece.size());
  }
  Status advance(uint64_t offset, size_t sizeBytes) {
    if (std::exchange(next, offset + sizeBytes) != offset) return Error(ErrorCode::Failed, "out of order");
    if (next > failAt) throw std::runtime_error("the stream broke");
    return {};
  }

  MutableBytes bytes;
  uint64_t next = 0;
  uint64_t failAt = UINT64_MAX;
};

/// Cuts `bytes` into pieces of about that size, with empty ones among them.
template <class Span>
std::vector<Span> cut(Span bytes, size_t pieceBytes) {
  std::vector<Span> pieces(1);
  for (size_t i = 0; !bytes.empty(); ++i) {
    pieces.push_back(bytes.first(std::min(bytes.size(), i % 16 == 15 ? 0 : pieceBytes + i % 3)));
    bytes = bytes.subspan(pieces.back().size());
  }
  return pieces;
}

enum class Shape { Contiguous, TinyPieces, LargePieces, Generic };
constexpr Shape kShapes[] = {Shape::Contiguous, Shape::TinyPieces, Shape::LargePieces, Shape::Generic};

/// Some bytes as a Source or a Destination of some shape.
template <class Data, class Span>
struct Shaped {
  Shaped(ByteList& bytes, Shape shape) : stream(bytes), data(bytes) {
    if (shape == Shape::Generic) {
      data = Data(stream, bytes.size());
    } else if (shape != Shape::Contiguous) {
      pieces = cut(Span(bytes), shape == Shape::TinyPieces ? 37 : 20'000);
      data = pieces;
    }
  }
  Stream stream;
  std::vector<Span> pieces;
  Data data;
};

/// Its addresses fault at any touch. Its bytes lie in a file.
class Device final : public MemoryKind {
 public:
  Device() { BOOST_REQUIRE(base_ != MAP_FAILED && file_ >= 0); }
  ~Device() {
    munmap(base_, kSpaceBytes);
    close(file_);
  }

  Result<Buffer> allocate(size_t sizeBytes) override {
    if (full) return Error(ErrorCode::Overloaded, "the device is full");
    const MutableBytes bytes(base_ + std::exchange(used_, used_ + sizeBytes), sizeBytes);
    ++liveBuffers;
    return Buffer(bytes, std::shared_ptr<const void>(this, [this](const void*) { --liveBuffers; }));
  }
  Status copyFromHost(MutableBytes to, Bytes from) override {
    return moved(pwrite(file_, from.data(), from.size(), to.data() - base_), to.size());
  }
  Status copyToHost(MutableBytes to, Bytes from) override {
    return moved(pread(file_, to.data(), to.size(), from.data() - base_), from.size());
  }

  Buffer upload(Bytes bytes) {
    Buffer buffer = allocate(bytes.size()).value();
    copyFromHost(buffer.bytes(), bytes).value();
    return buffer;
  }
  ByteList download(Bytes bytes) {
    ByteList host(bytes.size());
    copyToHost(host, bytes).value();
    return host;
  }

  bool full = false;
  bool broken = false;
  int liveBuffers = 0;

 private:
  static constexpr size_t kSpaceBytes = 64 * kMiB;
  Status moved(ssize_t got, size_t wanted) const {
    return !broken && got == static_cast<ssize_t>(wanted) ? Status()
                                                          : Error(ErrorCode::Failed, "the copy failed");
  }

  const int file_ = memfd_create("device", MFD_CLOEXEC);
  std::byte* const base_ =
      static_cast<std::byte*>(mmap(nullptr, kSpaceBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  size_t used_ = 0;
};

/// Which counter of messages a send moves.
std::string protocolOf(WorkerRig& rig, const Source& payload, const SendOptions& options = {}) {
  rig.receiver->onMessage(0, [](Message&) {});
  const Counters before = rig.sender->counters();
  BOOST_TEST(succeeded(rig.finish(rig.out.send(0, {}, payload, options))));
  const Counters& after = rig.sender->counters();
  std::string moved;
  if (after.shortMessages > before.shortMessages) moved += "short";
  if (after.bcopyMessages > before.bcopyMessages) moved += "bcopy";
  if (after.zcopyMessages > before.zcopyMessages) moved += "zcopy";
  if (after.rendezvousMessages > before.rendezvousMessages) moved += "rendezvous";
  return moved;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(datatypes, WorkerPair)

BOOST_AUTO_TEST_CASE(any_shape_is_received_as_any_other) {
  Destination directed;
  Future<> received;
  receiver->onMessage(0, [&](Message& message) { received = message.receive(directed); });
  uint64_t seed = 0;
  for (const size_t size : {size_t{0}, size_t{100}, size_t{300'001}}) {
    for (const Protocol protocol : kProtocols) {
      for (const Shape from : kShapes) {
        for (const Shape to : kShapes) {
          for (const bool tagged : {false, true}) {
            BOOST_TEST_INFO_SCOPE("case " << ++seed);
            ByteList data = pattern(size, seed);
            ByteList into(size);
            const Shaped<Source, Bytes> source(data, from);
            const Shaped<Destination, MutableBytes> destination(into, to);
            directed = destination.data;
            const SendOptions options{.protocol = protocol};
            Future<> sent =
                tagged ? out.sendTag(1, source.data, options) : out.send(0, {}, source.data, options);
            if (tagged && seed % 3 == 0) settle();
            BOOST_TEST(succeeded(tagged ? finish(receiver->receiveTag({.tag = 1}, directed)).status()
                                        : finish(received)));
            BOOST_TEST(succeeded(finish(sent)));
            BOOST_TEST(isPattern(into, size, seed));
          }
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_list_may_have_more_pieces_than_a_frame_can_describe) {
  const ByteList data = pattern(cappedBytes(12 * kMiB), 1);
  const std::vector<Bytes> pieces = cut(Bytes(data), 4500);
  ByteList into(data.size());
  Future<TagInfo> received = receiver->receiveTag({}, into);
  BOOST_TEST(succeeded(finish(out.sendTag(0, pieces))));
  BOOST_TEST(succeeded(finish(received)));
  BOOST_TEST((into == data));
}

BOOST_AUTO_TEST_CASE(a_packer_that_fails_ends_that_message_alone) {
  ByteList data = pattern(kMiB, 1);
  ByteList into(kMiB);
  for (const Protocol protocol : kProtocols) {
    for (const uint64_t failAt : {uint64_t{0}, uint64_t{kMiB / 2}}) {
      Stream stream(data);
      stream.failAt = failAt;
      Future<TagInfo> received = receiver->receiveTag({}, into);
      BOOST_TEST(
          failed(finish(out.sendTag(0, {stream, kMiB}, {.protocol = protocol})), ErrorCode::Failed, "broke"));
      settle();
      received.cancel();
      BOOST_TEST(failed(finish(received), ErrorCode::Cancelled));
    }
  }
}

BOOST_AUTO_TEST_CASE(an_unpacker_that_fails_ends_that_receive_alone) {
  for (const size_t size : {size_t{64}, kMiB}) {
    for (const Protocol protocol : {Protocol::Eager, Protocol::Rendezvous}) {
      ByteList bytes(size);
      Stream stream(bytes);
      stream.failAt = size / 2;
      Future<TagInfo> received = receiver->receiveTag({}, {stream, size});
      const ByteList data(size);
      const Status sent = finish(out.sendTag(0, data, {.protocol = protocol}));
      BOOST_TEST((protocol == Protocol::Eager ? succeeded(sent) : failed(sent, ErrorCode::Failed, "broke")));
      BOOST_TEST(failed(finish(received), ErrorCode::Failed, Delivery::Delivered, "broke"));
      settle();
    }
  }
}

BOOST_AUTO_TEST_CASE(memory_of_another_kind_is_never_touched) {
  Device device;
  Future<Buffer> kept;
  receiver->onMessage(0, [&](Message& message) { kept = message.keep({.memory = &device}); });
  for (const size_t size : kSizes) {
    for (const Protocol protocol : kProtocols) {
      const Buffer source = device.upload(pattern(size, 2));
      Future<> sent =
          out.send(0, {}, source.bytes(), {.protocol = protocol, .copy = size == 5000, .memory = &device});
      BOOST_TEST(isPattern(device.download(finish(kept)->bytes()), size, 2));
      BOOST_TEST(succeeded(finish(sent)));

      const Buffer target = device.allocate(size).value();
      const std::vector<Bytes> from = cut(Bytes(source.bytes()), 7000);
      const std::vector<MutableBytes> to = cut(target.bytes(), 9000);
      sent = out.sendTag(0, from, {.protocol = protocol, .memory = &device});
      BOOST_TEST(succeeded(finish(receiver->receiveTag({}, to, {.memory = &device}))));
      BOOST_TEST(isPattern(device.download(target.bytes()), size, 2));
      BOOST_TEST(succeeded(finish(sent)));
    }
  }
  BOOST_TEST(device.liveBuffers == 0);
}

BOOST_AUTO_TEST_CASE(the_errors_of_a_memory_kind_reach_both_sides) {
  Device device;
  Future<Buffer> kept;
  receiver->onMessage(0, [&](Message& message) { kept = message.keep({.memory = &device}); });
  const ByteList data(100);
  const Buffer source = device.upload(data);
  device.broken = true;
  BOOST_TEST(failed(finish(out.send(0, {}, source.bytes(), {.memory = &device})), ErrorCode::Failed,
                    Delivery::NotDelivered, "the copy failed"));
  BOOST_TEST(failed(finish(out.send(0, {}, data, {.protocol = Protocol::Rendezvous})), ErrorCode::Failed,
                    "the copy failed"));
  BOOST_TEST(failed(finish(kept), ErrorCode::Failed, "the copy failed"));
  device.full = true;
  BOOST_TEST(failed(finish(out.send(0, {}, data, {.sync = true})), ErrorCode::Overloaded,
                    Delivery::NotDelivered, "the device is full"));
  BOOST_TEST(failed(finish(kept), ErrorCode::Overloaded, "the device is full"));
  BOOST_TEST(device.liveBuffers == 1);
}

BOOST_FIXTURE_TEST_CASE(the_protocol_follows_size_datatype_and_link, WorkerRig) {
  senderOptions.zeroCopyBytes = 4000;
  senderOptions.rendezvousBytes = 20'000;
  senderOptions.streamedRendezvousBytes = 50'000;
  start();
  ByteList data(50'000);
  const auto first = [&](size_t size) { return Bytes(data).first(size); };
  const bool stream = transportUnderTest() == "tcp";
  const bool ring = transportUnderTest() == "shm";
  BOOST_TEST(protocolOf(*this, first(8)) == "short");
  BOOST_TEST(protocolOf(*this, first(3999)) == "bcopy");
  BOOST_TEST(protocolOf(*this, first(4000)) == (ring ? "bcopy" : "zcopy"));
  BOOST_TEST(protocolOf(*this, first(19'999)) != "rendezvous");
  if (stream) BOOST_TEST(protocolOf(*this, first(49'999)) == "zcopy");
  BOOST_TEST(protocolOf(*this, first(stream ? 50'000 : 20'000)) == "rendezvous");
  Stream below(data), at(data);
  BOOST_TEST(protocolOf(*this, {below, 49'999}) == "bcopy");
  BOOST_TEST(protocolOf(*this, {at, 50'000}) == "rendezvous");
  BOOST_TEST(protocolOf(*this, data, {.protocol = Protocol::Eager}) != "rendezvous");
  BOOST_TEST(protocolOf(*this, first(8), {.protocol = Protocol::Rendezvous}) == "rendezvous");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
