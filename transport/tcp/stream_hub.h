#pragma once

#include <errand/transport/loop.h>
#include <errand/transport/tcp/answer_time.h>
#include <errand/transport/tcp/frame_reader.h>

namespace errand::detail {

class StreamLink;

/// What a worker's stream links share. A spinning loop reads the link that spoke last directly, which saves
/// the system call that would say that it is readable. After a long run it takes that link out of epoll too,
/// which otherwise delays every packet. It goes back for a sleep, unless the host watches it meanwhile.
class StreamHub final : Polled {
 public:
  explicit StreamHub(Loop& loop) : loop_(loop), buffer_(new std::byte[FrameReader::kSharedBytes]) {}
  ~StreamHub() { loop_.expectWakeFrom(nullptr); }

 private:
  friend class StreamLink;
  /// To a frame that left at once: it has just left, its wait has begun, or a read after that found nothing.
  enum class Answer : uint8_t { NotDue, Asked, Awaited, Late };

  void heard(StreamLink& link);
  bool poll() override;
  bool arm() override;
  bool unwatched() const { return readsInRun_ == kReadsOfALongRun; }
  void endRun();
  [[gnu::noinline]] bool waitsForAnswer();
  [[gnu::noinline]] void extendRun(StreamLink& link);

  static constexpr uint32_t kReadsOfALongRun = 128;
  Loop& loop_;
  const std::unique_ptr<std::byte[]> buffer_;
  StreamLink* lastHeard_ = nullptr;
  uint32_t polls_ = 0;
  uint32_t emptyPolls_ = 0;
  uint32_t pollsPerSurvey_ = 1;
  uint32_t readsInRun_ = 0;  // From `lastHeard_`, with no sleep in between but a watching host's.
  Answer answer_ = Answer::NotDue;
  AnswerTime answerTime_;
  TimePoint waitBegan_;
  Duration waited_{};
  // Where `lastHeard_` makes a frame that leaves at once.
  alignas(8) std::byte loneFrame_[2048];
};

}  // namespace errand::detail
