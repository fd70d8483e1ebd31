#include <errand/transport/local/local_link.h>

#include <deque>
#include <unordered_map>

namespace errand::detail {
namespace {

constexpr size_t kQueueBytes = 256 << 10;

class LocalLink final : public Link, Polled {
 public:
  explicit LocalLink(Loop& loop) : loop_(loop), filling_(kQueueBytes), draining_(kQueueBytes) {
    limits_.maxShortBytes = 256;
    limits_.maxFrameBytes = kMaxFrameLimitBytes;
    limits_.maxReadBytes = 1 << 20;
    limits_.rendezvousBytes = 16 << 10;
  }

  std::byte* claim(size_t sizeBytes) override {
    if (!closed_ && filled_ + sizeof(Record) + sizeBytes <= kQueueBytes) {
      return filling_.data() + filled_ + sizeof(Record);
    }
    blocked_ = true;
    return nullptr;
  }

  void commit(FrameTag tag, size_t sizeBytes) override {
    ByteWriter(filling_.data() + filled_).write(Record{static_cast<uint32_t>(sizeBytes), tag});
    filled_ += sizeof(Record) + roundUp(sizeBytes, 8);
    loop_.startPolling(*this);
  }

  std::unique_ptr<Exposure> expose(Bytes bytes, const SharedBuffer* owner) override {
    auto exposure = std::make_unique<Exposed>(*this, ++lastToken_);
    exposed_[lastToken_] = {owner != nullptr ? *owner : SharedBuffer(bytes, nullptr), owner != nullptr};
    return exposure;
  }

  void read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) override {
    reads_.push_back({key.token, offset, into, &completion});
    loop_.startPolling(*this);
  }

  std::optional<SharedBuffer> borrow(const RemoteKey& key, size_t sizeBytes) override {
    const auto found = exposed_.find(key.token);
    if (found == exposed_.end() || !found->second.lendable) return std::nullopt;
    loop_.counters().bytesBorrowed += sizeBytes;
    return found->second.memory;
  }

  void abandon(Completion& completion) override {
    std::erase_if(reads_, [&](const Read& read) { return read.completion == &completion; });
  }

  void close() override {
    closed_ = true;
    reads_.clear();
    unlink();
  }

 private:
  struct Record {
    uint32_t sizeBytes;
    FrameTag tag;
  };
  struct Offer {
    SharedBuffer memory;
    bool lendable;
  };
  struct Read {
    uint64_t token;
    uint64_t offset;
    MutableBytes into;
    Completion* completion;
  };
  struct Exposed final : Exposure {
    Exposed(LocalLink& owner, uint64_t token) : link(owner) { key.token = token; }
    ~Exposed() override { link.exposed_.erase(key.token); }
    LocalLink& link;
  };

  bool idle() const { return filled_ == 0 && reads_.empty(); }
  bool arm() override { return idle(); }

  bool poll() override {
    if (idle()) return false;
    std::swap(filling_, draining_);
    for (ByteReader frames({draining_.data(), std::exchange(filled_, 0)});
         !closed_ && !frames.rest().empty();) {
      const auto record = frames.read<Record>();
      sink_->onFrame(record.tag, frames.takePadded(record.sizeBytes));
    }
    if (!reads_.empty()) finishRead();
    if (!closed_ && std::exchange(blocked_, false)) sink_->onRoom();
    return true;
  }

  void finishRead() {
    const Read read = reads_.front();
    reads_.pop_front();
    const auto found = exposed_.find(read.token);
    if (found == exposed_.end()) {
      return read.completion->onComplete(Error(ErrorCode::Cancelled, "the sender withdrew the data"));
    }
    copyBytes(read.into.data(), found->second.memory.bytes().subspan(read.offset, read.into.size()));
    loop_.counters().bytesMapped += read.into.size();
    read.completion->onComplete({});
  }

  Loop& loop_;
  ByteVector filling_;
  ByteVector draining_;
  size_t filled_ = 0;
  bool blocked_ = false;
  bool closed_ = false;
  uint64_t lastToken_ = 0;
  std::unordered_map<uint64_t, Offer> exposed_;
  std::deque<Read> reads_;
};

}  // namespace

std::unique_ptr<Link> makeLocalLink(Loop& loop) { return std::make_unique<LocalLink>(loop); }

}  // namespace errand::detail
