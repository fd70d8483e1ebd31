#include <errand/transport/local/thread_link.h>

#include <errand/transport/shm/ring.h>

#include <deque>
#include <unordered_map>

namespace errand::detail {

struct ThreadPort::Shared {
  struct Offer {
    SharedBuffer memory;
    bool lendable;
  };
  struct Side {
    alignas(128) std::atomic<uint64_t> consumed{0};  // Of its incoming ring.
    alignas(128) std::atomic<bool> closed{false};
    std::shared_ptr<Doorbell> bell;
    // The peer holds this while it copies, so memory whose offer is withdrawn is no longer being read.
    alignas(128) std::mutex mutex;
    std::unordered_map<uint64_t, Offer> offers;
  };

  MutableBytes ringInto(size_t side) const {
    return {rings.data() + side * (rings.size() / 2), rings.size() / 2};
  }

  Side sides[2];
  Mapping rings;
};

class ThreadPort::Open final : public Link, Polled {
 public:
  Open(std::unique_ptr<ThreadPort> port, Doorway& doorway)
      : loop_(doorway.loop()),
        doorway_(doorway),
        port_(std::move(port)),
        own_(port_->shared_->sides[port_->side_]),
        peer_(port_->shared_->sides[1 - port_->side_]),
        writer_(port_->shared_->ringInto(1 - port_->side_), peer_.consumed),
        reader_(port_->shared_->ringInto(port_->side_), own_.consumed) {
    limits_.maxShortBytes = 120;
    limits_.maxFrameBytes = writer_.maxFrameBytes();
    // Copying is work that the loop does itself, so this bounds a turn.
    limits_.maxReadBytes = 1 << 20;
    limits_.rendezvousBytes = 16 << 10;
  }

  void activate() override { doorway_.add(*this); }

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

  std::unique_ptr<Exposure> expose(Bytes bytes, const SharedBuffer* owner) override {
    auto exposure = std::make_unique<Exposed>(own_, ++lastToken_);
    const std::lock_guard lock(own_.mutex);
    own_.offers[lastToken_] = {owner != nullptr ? *owner : SharedBuffer(bytes, nullptr), owner != nullptr};
    return exposure;
  }

  void read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) override {
    reads_.push_back({key.token, offset, into, &completion});
    // Rouses a loop whose host is about to sleep.
    loop_.atTurnEnd(ringJob_);
  }

  std::optional<SharedBuffer> borrow(const RemoteKey& key, size_t sizeBytes) override {
    const std::lock_guard lock(peer_.mutex);
    const auto found = peer_.offers.find(key.token);
    if (found == peer_.offers.end() || !found->second.lendable) return std::nullopt;
    loop_.counters().bytesBorrowed += sizeBytes;
    return found->second.memory;
  }

  void abandon(Completion& completion) override {
    std::erase_if(reads_, [&](const Read& read) { return read.completion == &completion; });
  }

  void close() override {
    closed_ = true;
    reads_.clear();
    ringJob_.unlink();
    unlink();
    port_->close();
  }

 private:
  static constexpr int kMaxFramesPerTurn = 128;

  struct Read {
    uint64_t token;
    uint64_t offset;
    MutableBytes into;
    Completion* completion;
  };
  struct Exposed final : Exposure {
    Exposed(Shared::Side& owner, uint64_t token) : side(owner) { key.token = token; }
    ~Exposed() override {
      decltype(side.offers)::node_type offer;  // Its owner's destructor runs outside the lock.
      const std::lock_guard lock(side.mutex);
      offer = side.offers.extract(key.token);
    }
    Shared::Side& side;
  };

  bool hasNewRoom() const { return blocked_ && writer_.roomGrew(); }
  bool idle() const {
    return !reader_.hasRecord() && reads_.empty() && !hasNewRoom() && !peer_.closed.load();
  }
  bool arm() override { return idle(); }

  bool poll() override {
    if (idle()) return false;
    receive();
    if (!reads_.empty()) finishRead();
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

  void finishRead() {
    const Read read = reads_.front();
    reads_.pop_front();
    read.completion->onComplete(copy(read));
  }

  Status copy(const Read& read) {
    const std::lock_guard lock(peer_.mutex);
    const auto found = peer_.offers.find(read.token);
    if (found == peer_.offers.end()) return Error(ErrorCode::Cancelled, "the sender withdrew the data");
    copyBytes(read.into.data(), found->second.memory.bytes().subspan(read.offset, read.into.size()));
    loop_.counters().bytesMapped += read.into.size();
    return {};
  }

  void ring() {
    if (peer_.bell->ring()) ++loop_.counters().wakeUpsSent;
  }

  Loop& loop_;
  Doorway& doorway_;
  const std::unique_ptr<ThreadPort> port_;
  Shared::Side& own_;
  Shared::Side& peer_;
  RingWriter writer_;
  RingReader reader_;
  bool blocked_ = false;
  bool closed_ = false;
  uint64_t lastToken_ = 0;
  std::deque<Read> reads_;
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

std::unique_ptr<Link> ThreadPort::open(std::unique_ptr<ThreadPort> port, Doorway& doorway) {
  return std::make_unique<Open>(std::move(port), doorway);
}

void ThreadPort::close() {
  if (!shared_->sides[side_].closed.exchange(true)) shared_->sides[1 - side_].bell->ring();
}

}  // namespace errand::detail
