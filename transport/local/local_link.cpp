#include <errand/transport/local/local_link.h>

#include <errand/transport/local/in_process_link.h>

namespace errand::detail {
namespace {

constexpr size_t kQueueBytes = 256 << 10;

class LocalLink final : public InProcessLink, Polled {
 public:
  explicit LocalLink(Loop& loop)
      : InProcessLink(loop, offers_, offers_), filling_(kQueueBytes), draining_(kQueueBytes) {
    limits_.maxShortBytes = 256;
    limits_.maxFrameBytes = kMaxFrameLimitBytes;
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

  void read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) override {
    InProcessLink::read(key, offset, into, completion);
    loop_.startPolling(*this);
  }

  void close() override {
    InProcessLink::close();
    unlink();
  }

 private:
  struct Record {
    uint32_t sizeBytes;
    FrameTag tag;
  };

  bool idle() const { return filled_ == 0 && !hasReads(); }
  bool arm() override { return idle(); }

  bool poll() override {
    if (idle()) return false;
    std::swap(filling_, draining_);
    for (ByteReader frames({draining_.data(), std::exchange(filled_, 0)});
         !closed_ && !frames.rest().empty();) {
      const auto record = frames.read<Record>();
      sink_->onFrame(record.tag, frames.takePadded(record.sizeBytes));
    }
    finishOneRead();
    if (!closed_ && std::exchange(blocked_, false)) sink_->onRoom();
    return true;
  }

  ByteVector filling_;
  ByteVector draining_;
  size_t filled_ = 0;
  bool blocked_ = false;
  Offers offers_;
};

}  // namespace

std::unique_ptr<Link> makeLocalLink(Loop& loop) { return std::make_unique<LocalLink>(loop); }

}  // namespace errand::detail
