#pragma once

#include <errand/transport/link.h>
#include <errand/transport/sim/terminal.h>

namespace errand::detail::sim {

/// The NIC's side of an RDMA-like link. It touches memory as late as a real one might, and by itself, so that
/// a protocol that hands a buffer back too soon is caught.
class QueuePair final : public Terminal {
 public:
  struct Region {
    MutableBytes bytes;
    Rights rights;
  };

  using Terminal::Terminal;

  /// If not, the sink hears when there is.
  bool hasRoom();
  /// `body` is read when the frame arrives. Without a completion there is none.
  void sendFrame(FrameTag tag, ByteVector head, Bytes body, Completion* completion);

  uint64_t expose(Region region);
  void revoke(uint64_t token) { regions_.erase(token); }
  void read(uint64_t token, uint64_t offset, MutableBytes into, Completion& completion);
  void write(uint64_t token, uint64_t offset, Bytes from, Completion& completion);
  void atomic(uint64_t token, uint64_t offset, const AtomicUpdate& update, uint64_t& previous,
              Completion& completion);
  void fence();

  /// Breaks the link if the NIC has work of `completion` in hand.
  void abandon(Completion& completion);
  /// Stops where a slow host would, unless it is to deliver `all`.
  void deliverFrames(bool all = true);
  void close();

  LinkSink* const* sink = nullptr;

 private:
  struct Frame {
    FrameTag tag;
    ByteVector bytes;
  };
  struct Finished {
    Completion* completion;
    Status status;
  };
  enum Lane { kReads, kWrites, kAtomics, kLanes };
  /// Runs at the peer on the memory, and returns what is to run back here.
  using Access = std::function<Action(MutableBytes)>;

  void access(Lane lane, uint64_t token, uint64_t offset, size_t sizeBytes, Completion& completion,
              Access act);
  uint64_t begin(Completion& completion);
  void finish(uint64_t operation, Status status);
  void fail(std::string_view why);
  bool roomNow() const {
    return !choked_ && !paused(kSending) && unconsumedFrames_ < world().options().rdmaQueueFrames;
  }
  bool ready() const override;
  void dispatch() override;

  std::deque<Frame> arrived_;
  std::map<uint64_t, Region> regions_;
  std::map<uint64_t, Completion*> underWay_;
  std::deque<Finished> finished_;
  TimePoint laneFreeAt_[kLanes];
  uint64_t lastNumber_ = 0;
  size_t unconsumedFrames_ = 0;
  bool sinkWantsRoom_ = false;
  bool failureTold_ = false;
};

}  // namespace errand::detail::sim
