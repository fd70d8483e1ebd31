#include <errand/transport/local/thread_link.h>

#include <errand/transport/local/in_process_link.h>
#include <errand/transport/shm/ring.h>

namespace errand::detail {

struct ThreadPort::Shared {
  struct Side {
    alignas(128) std::atomic<uint64_t> consumed{0};  // Of its incoming ring.
    alignas(128) std::atomic<bool> closed{false};
    std::shared_ptr<Doorbell> bell;
    alignas(128) InProcessLink::Offers offers;
  };

  MutableBytes ringInto(size_t side) const {
    return {rings.data() + side * (rings.size() / 2), rings.size() / 2};
  }

  Side sides[2];
  Mapping rings;
};

class ThreadPort::Open final : public InProcessLink, Polled {
 public:
  Open(std::unique_ptr<ThreadPort> port, Waker& waker)
      : InProcessLink(waker.loop(), port->shared_->sides[port->side_].offers,
                      port->shared_->sides[1 - port->side_].offers),
        waker_(waker),
        port_(std::move(port)),
        own_(port_->shared_->sides[port_->side_]),
        peer_(port_->shared_->sides[1 - port_->side_]),
        writer_(port_->shared_->ringInto(1 - port_->side_), peer_.consumed),
        reader_(port_->shared_->ringInto(port_->side_), own_.consumed) {
    limits_.maxShortBytes = 120;
    limits_.maxFrameBytes = writer_.maxFrameBytes();
  }

  void activate() override { waker_.add(*this); }

  std::byte* claim(size_t sizeBytes) override {
    std::byte* room = closed_ ? nullptr : writer_.claim(sizeBytes);
    if (room == nullptr) [[unlikely]] {
      blocked_ = true;
      loop_.atTurnEnd(ringJob_);
    }
    return room;
  }

  void commit(FrameTag tag, size_t sizeBytes) override {
    writer_.commit(tag, sizeBytes);
    loop_.atTurnEnd(ringJob_);
  }

  void read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) override {
    InProcessLink::read(key, offset, into, completion);
    // Rouses a loop whose host is about to sleep.
    loop_.atTurnEnd(ringJob_);
  }

  void close() override {
    InProcessLink::close();
    ringJob_.unlink();
    unlink();
    port_->close();
  }

 private:
  static constexpr int kMaxFramesPerTurn = 128;

  bool hasNewRoom() const { return blocked_ && writer_.roomGrew(); }
  bool idle() const { return !reader_.hasRecord() && !hasReads() && !hasNewRoom() && !peer_.closed.load(); }
  bool arm() override { return idle(); }

  bool poll() override {
    if (idle()) return false;
    receive();
    finishOneRead();
    if (!closed_ && hasNewRoom()) {
      blocked_ = false;
      sink_->onRoom();
    }
    // In this order, so that the peer's last frames come before its end.
    if (!closed_ && peer_.closed.load() && !reader_.hasRecord())
      sink_->onLinkFailed(Error(ErrorCode::Disconnected, "the peer closed the connection"));
    return true;
  }

  void receive() {
    FrameTag tag = 0;
    Bytes frame;
    for (int frames = 0; frames < kMaxFramesPerTurn && !closed_; ++frames) {
      const bool found = reader_.next(tag, frame) == RingReader::Found::Frame;
      if (found) sink_->onFrame(tag, frame);
      if (reader_.publish()) ring();
      if (!found) return;
    }
  }

  void ring() {
    if (peer_.bell->ring()) ++loop_.counters().wakeUpsSent;
  }

  Waker& waker_;
  const std::unique_ptr<ThreadPort> port_;
  Shared::Side& own_;
  Shared::Side& peer_;
  RingWriter writer_;
  RingReader reader_;
  bool blocked_ = false;
  Calling<Job, Open, &Open::ring> ringJob_{*this};
};

Result<ThreadPort::Pair> ThreadPort::makePair(size_t ringBytes, std::shared_ptr<Doorbell> first,
                                              std::shared_ptr<Doorbell> second) {
  auto rings = Mapping::anonymous(2 * ringBytes);
  if (!rings) return rings.error();
  const auto shared = std::make_shared<Shared>();
  shared->rings = *std::move(rings);
  shared->sides[0].bell = std::move(first);
  shared->sides[1].bell = std::move(second);
  return Pair(std::make_unique<ThreadPort>(shared, 0), std::make_unique<ThreadPort>(shared, 1));
}

std::unique_ptr<Link> ThreadPort::open(std::unique_ptr<ThreadPort> port, Waker& waker) {
  return std::make_unique<Open>(std::move(port), waker);
}

void ThreadPort::close() {
  if (!shared_->sides[side_].closed.exchange(true)) shared_->sides[1 - side_].bell->ring();
}

}  // namespace errand::detail
