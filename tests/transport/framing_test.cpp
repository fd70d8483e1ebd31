// The stream's frame writer and reader, with the bytes between them cut in every way.
#include <errand/transport/tcp/stream_link.h>

#include <support/checks.h>
#include <support/pattern.h>

namespace errand::detail {
namespace {

using namespace test;

struct Frame {
  FrameTag tag;
  ByteVector bytes;
  bool operator==(const Frame&) const = default;
};

/// Moves bytes up to a limit that the test raises.
struct Pipe final : ByteStream {
  Status start(Handler& theHandler) override {
    handler = &theHandler;
    return {};
  }
  void wantWritable(bool wanted) override { wantsWritable = wanted; }
  Address localAddress() const override { return {}; }
  Address peerAddress() const override { return {}; }

  Result<size_t> read(std::span<const iovec> into) override {
    if (!status) return status.error();
    const size_t before = readBytes;
    for (const iovec& piece : into) {
      const size_t part = std::min(piece.iov_len, limit - readBytes);
      copyBytes(static_cast<std::byte*>(piece.iov_base), Bytes(bytes).subspan(readBytes, part));
      readBytes += part;
    }
    return readBytes - before;
  }
  Result<size_t> write(std::span<const iovec> from) override {
    if (!status) return status.error();
    const size_t before = bytes.size();
    for (const iovec& piece : from)
      append(bytes, {static_cast<std::byte*>(piece.iov_base), std::min(piece.iov_len, limit - bytes.size())});
    return bytes.size() - before;
  }

  ByteVector bytes;
  size_t readBytes = 0;
  size_t limit = SIZE_MAX;
  Status status;
  Handler* handler = nullptr;
  bool wantsWritable = false;
};

/// Puts chunks together again, and offers a place for so many bytes of one at a time.
struct Receiver final : LinkSink {
  explicit Receiver(size_t placeBytes = 0) : place(placeBytes) { reader.expectChunks(placeBytes > 0); }

  void onFrame(FrameTag tag, Bytes frame) override {
    if (reinterpret_cast<uintptr_t>(frame.data()) % 8 != 0) BOOST_FAIL("a frame is misaligned");
    frames.push_back({tag, {frame.begin(), frame.end()}});
    if (frames.size() == stopAfter) reader.stop();
  }
  MutableBytes destinationOf(Bytes, size_t) override { return place; }
  void onChunk(Bytes head, size_t offset, Bytes piece) override {
    if (offset == 0) frames.push_back({kChunkBit, {head.begin(), head.end()}});
    if (frames.back().bytes.size() != kChunkHeadBytes + offset) BOOST_FAIL("a chunk has a gap");
    append(frames.back().bytes, piece);
    stagedBytes += piece.data() == place.data() ? 0 : piece.size();
  }
  void onRoom() override {}
  void onLinkFailed(const Error& error) override { failure = error; }

  Status readUpTo(Pipe& pipe, size_t limit) {
    for (pipe.limit = limit; pipe.readBytes < limit;) {
      const auto progress = reader.readFrom(pipe, self);
      if (!progress) return progress.error();
      if (progress->sizeBytes == 0) BOOST_FAIL("the reader asks for nothing");
    }
    return {};
  }

  static inline std::vector<uint64_t> shared = std::vector<uint64_t>(FrameReader::kSharedBytes / 8);
  BlockPool pool;
  FrameReader reader{pool, std::as_writable_bytes(std::span(shared))};
  LinkSink* const self = this;
  ByteVector place;
  std::vector<Frame> frames;
  size_t stagedBytes = 0;
  size_t stopAfter = 0;
  Status failure;
};

struct Lender final : Completion {
  void onComplete(const Status&) override {}
};

std::vector<Frame> sample() {
  std::vector<Frame> frames;
  for (const auto& [tag, sizeBytes] : {std::pair<FrameTag, size_t>{0x10, 0},
                                       {0xffff0011, 5},
                                       {kChunkBit, 17},
                                       {0x12, 8},
                                       {kChunkBit, 27},
                                       {kChunkBit, 24},
                                       {0x13, 21},
                                       {0x14, 1}})
    frames.push_back({tag, pattern(sizeBytes, frames.size())});
  return frames;
}

/// With a completion, the frames that have more than a head lend the rest.
void queue(FrameWriter& writer, const std::vector<Frame>& frames, Completion* completion) {
  for (const auto& [tag, bytes] : frames) {
    if (completion != nullptr && bytes.size() > kChunkHeadBytes) {
      writer.lend(tag, Bytes(bytes).first(kChunkHeadBytes), Bytes(bytes).subspan(kChunkHeadBytes),
                  *completion);
    } else {
      copyBytes(writer.claim(bytes.size()), bytes);
      writer.commit(tag, bytes.size());
    }
  }
}

/// Returns the number of completions.
int writeUpTo(FrameWriter& writer, Pipe& pipe, size_t limit) {
  for (pipe.limit = limit; writer.queuedBytes() > 0 && *writer.writeTo(pipe);) {
  }
  int completions = 0;
  while (writer.takeCompleted() != nullptr) ++completions;
  return completions;
}

ByteVector encode(const std::vector<Frame>& frames, Completion* completion = nullptr) {
  BlockPool pool;
  FrameWriter writer(pool);
  Pipe pipe;
  queue(writer, frames, completion);
  writeUpTo(writer, pipe, SIZE_MAX);
  return pipe.bytes;
}

BOOST_AUTO_TEST_SUITE(framing)

BOOST_AUTO_TEST_CASE(the_reader_gives_the_same_frames_under_every_two_cuts) {
  const auto frames = sample();
  Pipe pipe;
  pipe.bytes = encode(frames);
  for (const size_t placeBytes : {0, 3, 64}) {
    // One reader for all, so that what one pass leaves behind would show in the next.
    Receiver receiver(placeBytes);
    for (size_t first = 0; first <= pipe.bytes.size(); ++first) {
      for (size_t second = first; second <= pipe.bytes.size(); ++second) {
        pipe.readBytes = 0;
        for (const size_t limit : {first, second, pipe.bytes.size()}) {
          receiver.readUpTo(pipe, limit).value();
          std::fill_n(Receiver::shared.begin(), 32, UINT64_MAX);  // Other links use it between reads.
        }
        if (std::exchange(receiver.frames, {}) != frames) BOOST_FAIL("cut at " << first << " and " << second);
      }
    }
    BOOST_TEST((receiver.stagedBytes == 0) == (placeBytes > 0));
  }
}

struct QueuedSample {
  QueuedSample() { queue(writer, frames, &lender); }
  decltype(sample()) frames = sample();
  BlockPool pool;
  FrameWriter writer{pool};
  Pipe pipe;
  Lender lender;
};

BOOST_AUTO_TEST_CASE(the_writer_gives_the_same_bytes_under_every_cut_and_completes_no_body_early) {
  const ByteVector expected = encode(sample());
  for (size_t cut = 0; cut <= expected.size(); ++cut) {
    QueuedSample queued;
    auto& [frames, pool, writer, pipe, lender] = queued;
    const int early = writeUpTo(writer, pipe, cut);
    // Those that have completed are the owner's to overwrite.
    int lent = 0;
    for (Frame& frame : frames) {
      if (frame.bytes.size() > kChunkHeadBytes && lent++ < early) fillCanary(frame.bytes);
    }
    BOOST_TEST(writer.queuedBytes() == expected.size() - cut);
    BOOST_TEST(early + writeUpTo(writer, pipe, SIZE_MAX) == lent);
    BOOST_TEST((pipe.bytes == expected), "cut at " << cut);
  }
}

BOOST_AUTO_TEST_CASE(bodies_that_are_abandoned_at_any_point_still_arrive_intact) {
  const ByteVector expected = encode(sample());
  for (size_t cut = 0; cut <= expected.size(); ++cut) {
    QueuedSample queued;
    auto& [frames, pool, writer, pipe, lender] = queued;
    writeUpTo(writer, pipe, cut);
    writer.abandon(lender);
    for (Frame& frame : frames) fillCanary(frame.bytes);
    BOOST_TEST(writeUpTo(writer, pipe, SIZE_MAX) == 0);
    BOOST_TEST((pipe.bytes == expected), "cut at " << cut);
  }
}

BOOST_AUTO_TEST_CASE(the_largest_frames_cross_the_end_of_the_shared_buffer) {
  std::vector<Frame> frames;
  for (size_t i = 0; i < 120; ++i)
    frames.push_back({0x10, pattern(i % 20 == 0 ? kMaxFrameLimitBytes - i : i, i)});
  frames.push_back({kChunkBit, pattern(FrameReader::kSharedBytes + 5, 0)});
  frames.push_back({0x11, pattern(9, 0)});
  Lender lender;
  for (const size_t placeBytes : {0, 5000}) {
    Pipe pipe;
    pipe.bytes = encode(frames, placeBytes > 0 ? &lender : nullptr);
    Receiver receiver(placeBytes);
    BOOST_TEST(succeeded(receiver.readUpTo(pipe, pipe.bytes.size())));
    BOOST_TEST((receiver.frames == frames));
  }
}

BOOST_AUTO_TEST_CASE(an_impossible_size_is_refused_on_the_header_alone) {
  for (const StreamFrameHeader header : {StreamFrameHeader{kMaxFrameLimitBytes + 1, 0x10},
                                         {UINT32_MAX, 0x10},
                                         {kChunkHeadBytes, kChunkBit},
                                         {0, kChunkBit}}) {
    Pipe pipe;
    append(pipe.bytes, bytesOf(header));
    BOOST_TEST(failed(Receiver().readUpTo(pipe, sizeof header), ErrorCode::Protocol, "frame size"));
  }
}

BOOST_AUTO_TEST_CASE(a_reader_that_is_stopped_hands_over_no_more) {
  Pipe pipe;
  pipe.bytes = encode(sample());
  Receiver receiver;
  receiver.stopAfter = 2;
  receiver.readUpTo(pipe, pipe.bytes.size()).value();
  BOOST_TEST(receiver.frames.size() == 2U);
}

struct LinkOverPipe {
  LinkOverPipe() {
    (void)loop.environment().start(loop);
    link.setSink(receiver);
    link.start().value();
    link.activate();
  }
  void send(const Frame& frame) { BOOST_REQUIRE(link.send(frame.tag, frame.bytes)); }

  Loop loop{Options().effective().value(), makeSystemEnvironment()};
  StreamPoller poller{loop};
  Receiver receiver;
  Pipe* pipe = new Pipe;
  StreamLink link{poller, std::unique_ptr<ByteStream>(pipe)};
};

BOOST_AUTO_TEST_CASE(a_frame_is_finished_later_wherever_the_stream_fills) {
  const std::vector<Frame> frames{{0x11, pattern(21, 1)}, {0x12, pattern(13, 2)}};
  for (size_t cut = 0; cut <= 32; ++cut) {
    LinkOverPipe side;
    side.pipe->limit = cut;
    side.send(frames[0]);
    side.loop.flush();
    BOOST_TEST(side.pipe->wantsWritable == (cut < 32));
    // The next turn's frame must not overtake the rest.
    side.pipe->limit = SIZE_MAX;
    side.send(frames[1]);
    side.pipe->handler->onWritable();
    BOOST_TEST((side.pipe->bytes == encode(frames)), "cut at " << cut);
  }
}

BOOST_FIXTURE_TEST_CASE(a_stream_that_breaks_fails_the_link_on_writing, LinkOverPipe) {
  pipe->status = Error(ErrorCode::Disconnected, "it broke");
  send({0x11, {}});
  loop.flush();
  BOOST_TEST(!link.send(0x12, {}));
  BOOST_TEST(succeeded(receiver.failure));
  loop.progress();
  BOOST_TEST(failed(receiver.failure, ErrorCode::Disconnected, "it broke"));
}

BOOST_FIXTURE_TEST_CASE(a_stream_that_breaks_fails_the_link_on_reading, LinkOverPipe) {
  pipe->status = Error(ErrorCode::Disconnected, "it broke");
  pipe->handler->onReadable();
  BOOST_TEST(failed(receiver.failure, ErrorCode::Disconnected, "it broke"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
