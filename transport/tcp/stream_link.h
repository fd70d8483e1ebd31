#pragma once

#include <errand/transport/tcp/frame_writer.h>
#include <errand/transport/tcp/stream_poller.h>

namespace errand::detail {

/// Frames over a byte stream.
class StreamLink final : public Link, StreamSwitching, ByteStream::Handler {
 public:
  StreamLink(StreamPoller& poller, std::unique_ptr<ByteStream> stream);
  ~StreamLink() override { close(); }

  Status start() { return stream_->start(*this); }
  /// Hands the sink a bounded amount of what has arrived, and says whether there was any.
  bool receive() { return receive(FrameReader::kFramesPerRead / 2); }
  /// Whether the stream reports that it is readable. If not, `receive` must be called unprompted.
  void watchReadable(bool watch);

  void activate() override;
  std::byte* claim(size_t sizeBytes) override;
  void commit(FrameTag tag, size_t sizeBytes) override;
  Outcome sendZcopy(FrameTag tag, Bytes head, Bytes body, Completion& completion) override;
  void abandon(Completion& completion) override { writer_.abandon(completion); }
  void expectChunks(bool expected) override { reader_.expectChunks(expected); }
  void drain() override { receive(SIZE_MAX); }
  StreamSwitching* streamSwitching() override { return this; }
  void sendLast(FrameTag tag, Bytes frame) override;
  void reopen() override;
  bool handOver(Link& next) override;
  void close() override;

 private:
  bool hasRoom(size_t limitBytes);
  bool receive(size_t enoughFrames);
  [[gnu::noinline]] void writeIfTurnIsLong();
  /// Calls neither the sink nor a completion. False if the stream has failed.
  bool writeQueued();
  void flush();
  [[gnu::cold, gnu::noinline]] void failSoon(const Error& error);
  void failAfterReading();
  void onReadable() override { receive(); }
  void onWritable() override;

  StreamPoller& poller_;
  Loop& loop_;
  std::unique_ptr<ByteStream> stream_;
  FrameReader reader_;
  FrameWriter writer_;
  Status writeStatus_;
  bool active_ = false;
  bool sentLast_ = false;
  bool streamFull_ = false;
  bool sinkWantsRoom_ = false;
  uint32_t framesUnwritten_ = 0;
  TimePoint batchBegan_;
  Calling<Job, StreamLink, &StreamLink::flush> flushJob_{*this};
  Calling<Job, StreamLink, &StreamLink::failAfterReading> failJob_{*this};
};

}  // namespace errand::detail
