#pragma once

#include <errand/transport/tcp/frame_writer.h>
#include <errand/transport/tcp/stream_hub.h>

namespace errand::detail {

/// Frames over a byte stream.
class StreamLink final : public Link, ByteStream::Handler {
 public:
  StreamLink(StreamHub& hub, std::unique_ptr<ByteStream> stream);
  ~StreamLink() override { close(); }

  Status start() { return stream_->start(*this); }

  void activate() override;
  std::byte* claim(size_t sizeBytes) override;
  void commit(FrameTag tag, size_t sizeBytes) override;
  Outcome sendZcopy(FrameTag tag, Bytes head, Bytes body, Completion& completion) override;
  void abandon(Completion& completion) override { writer_.abandon(completion); }
  void expectChunks(bool expected) override { reader_.expectChunks(expected); }
  void drain() override { receiveMany(SIZE_MAX); }
  void sendLast(FrameTag tag, Bytes frame) override;
  void reopen() override;
  bool handOver(Link& next) override;
  void close() override;

 private:
  friend class StreamHub;
  bool hasRoom(size_t limitBytes);
  bool nextLeavesAtOnce() const;
  inline std::byte* claimInQueue(size_t sizeBytes);
  inline void commitToQueue(FrameTag tag, size_t sizeBytes);
  [[gnu::cold, gnu::noinline]] void keepUnwritten(Bytes frame, const Result<size_t>& taken);
  bool receive(bool idleAfter);
  [[gnu::noinline]] bool receiveMany(size_t enoughFrames);
  [[gnu::noinline]] void writeIfTurnIsLong();
  /// Calls neither the sink nor a completion. False if the stream has failed.
  bool writeQueued();
  void flush();
  [[gnu::noinline]] void needReadable(bool needed);
  [[gnu::cold, gnu::noinline]] void failSoon(const Error& error);
  void failAfterReading();
  void onReadable() override;
  void onWritable() override;

  StreamHub& hub_;
  Loop& loop_;
  std::unique_ptr<ByteStream> stream_;
  FrameReader reader_;
  FrameWriter writer_;
  Status writeStatus_;
  bool active_ = false;
  bool sentLast_ = false;
  bool claimedLone_ = false;
  uint32_t framesInTurn_ = 0;
  uint32_t lonelyFrames_ = 0;
  uint32_t framesUnwritten_ = 0;
  TimePoint firstLook_;
  bool streamFull_ = false;
  bool sinkWantsRoom_ = false;
  Calling<Job, StreamLink, &StreamLink::flush> flushJob_{*this};
  Calling<Job, StreamLink, &StreamLink::failAfterReading> failJob_{*this};
};

}  // namespace errand::detail
