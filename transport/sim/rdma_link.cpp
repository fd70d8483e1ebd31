#include <errand/transport/sim/rdma_link.h>

#include <errand/transport/sim/queue_pair.h>

namespace errand::detail::sim {
namespace {

class RdmaLink final : public Link, RemoteRegions {
 public:
  explicit RdmaLink(const std::shared_ptr<Process>& process)
      : pair_(Terminal::make<QueuePair>(process)), resource_(process->world()) {
    pair_->sink = &sink_;
    limits_.maxShortBytes = 128;
    limits_.maxFrameBytes = limits_.maxChunkBytes = kMinFrameLimitBytes;
    // Small, so that modest transfers take several.
    limits_.maxReadBytes = limits_.maxWriteBytes = 32 << 10;
    // As on most NICs. The other updates take the path that messages provide.
    limits_.atomics = AtomicUpdate{AtomicUpdate::Operation::Add, 8}.ability() |
                      AtomicUpdate{AtomicUpdate::Operation::CompareSwap, 8}.ability();
    limits_.revokesFreely = false;
    limits_.zeroCopyBytes = 4 << 10;
    limits_.rendezvousBytes = 32 << 10;
  }
  ~RdmaLink() override { close(); }

  ByteVector address() override {
    ByteVector address;
    append(address, bytesOf(pair_->number()));
    return address;
  }

  Status connect(Bytes peerAddress) override {
    if (pair_->joined()) return {};
    const auto terminal = pair_->world().terminal(ByteReader(peerAddress).read<uint64_t>());
    auto* peer = dynamic_cast<QueuePair*>(terminal.get());
    if (peer == nullptr || peer->joined())
      return Error(ErrorCode::Disconnected, "the peer's queue pair is gone");
    Terminal::join(*pair_, *peer);
    return {};
  }

  std::byte* claim(size_t sizeBytes) override {
    require(sizeBytes <= limits_.maxFrameBytes, "a frame exceeds the link's maxFrameBytes");
    if (!pair_->hasRoom()) return nullptr;
    claimed_.reserve(1);  // An empty frame needs an address too.
    claimed_.resize(sizeBytes);
    return claimed_.data();
  }

  void commit(FrameTag tag, size_t sizeBytes) override {
    require(sizeBytes == claimed_.size(), "a frame was committed with another size than was claimed");
    pair_->sendFrame(tag, std::exchange(claimed_, {}), {}, nullptr);
  }

  Outcome sendZcopy(FrameTag tag, Bytes head, Bytes body, Completion& completion) override {
    require((tag & kChunkBit) != 0 ? body.size() <= limits_.maxChunkBytes
                                   : head.size() + body.size() <= limits_.maxFrameBytes,
            "a zero-copy frame exceeds the link's limit");
    if (!pair_->hasRoom()) return Outcome::NoRoom;
    pair_->sendFrame(tag, ByteVector(head.begin(), head.end()), body, &completion);
    return Outcome::Started;
  }

  RemoteRegions* remoteRegions() override { return this; }
  std::unique_ptr<MemoryGrant> expose(const Exposure& exposure, std::vector<RemoteRegion>& regions) override {
    if (exposure.device != nullptr) return nullptr;
    // Little at a time, so that modest transfers ask for more keys.
    const Bytes first = exposure.pieces[0].first(std::min<size_t>(exposure.pieces[0].size(), 96 << 10));
    auto grant = exposeRegion({const_cast<std::byte*>(first.data()), first.size()}, kMayRead);
    if (grant) regions.push_back({first.size(), grant->key});
    return grant;
  }

  std::unique_ptr<MemoryGrant> exposeRegion(MutableBytes bytes, Rights rights) override {
    // As when no more memory can be pinned.
    if (pair_->world().strikes(Fault::NoRoom, pair_->world().faults.noRoom)) return nullptr;
    return std::make_unique<Exposed>(pair_, QueuePair::Region{bytes, rights});
  }

  void read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) override {
    require(into.size() <= limits_.maxReadBytes, "a read exceeds the link's maxReadBytes");
    pair_->read(key.token, offset, into, completion);
  }

  void write(const RemoteKey& key, uint64_t offset, Bytes from, Completion& completion) override {
    require(from.size() <= limits_.maxWriteBytes, "a write exceeds the link's maxWriteBytes");
    pair_->write(key.token, offset, from, completion);
  }

  void atomic(const RemoteKey& key, uint64_t offset, const AtomicUpdate& update, uint64_t& previous,
              Completion& completion) override {
    require((limits_.atomics & update.ability()) != 0, "the link lacks this atomic update");
    pair_->atomic(key.token, offset, update, previous, completion);
  }

  void fence() override { pair_->fence(); }
  void abandon(Completion& completion) override { pair_->abandon(completion); }
  void drain() override { pair_->deliverFrames(); }
  void close() override { pair_->close(); }

 private:
  struct Exposed final : MemoryGrant {
    Exposed(std::shared_ptr<QueuePair> owner, QueuePair::Region region)
        : pair(std::move(owner)), resource(pair->world()) {
      key.token = pair->expose(region);
    }
    ~Exposed() override { pair->revoke(key.token); }
    const std::shared_ptr<QueuePair> pair;
    const Resource resource;
  };

  static void require(bool kept, const char* breach) {
    if (!kept) raiseMisuse(breach);
  }

  const std::shared_ptr<QueuePair> pair_;
  const Resource resource_;
  ByteVector claimed_;
};

class RdmaTransport final : public Transport {
 public:
  explicit RdmaTransport(std::shared_ptr<Process> process) : process_(std::move(process)) {}

  std::string_view name() const override { return "verbs"; }
  Result<std::string> probe() override { return std::string("a simulated NIC"); }
  Result<std::unique_ptr<Link>> createLink(const LinkRequest&) override {
    return std::unique_ptr<Link>(std::make_unique<RdmaLink>(process_));
  }

 private:
  const std::shared_ptr<Process> process_;
};

}  // namespace

std::unique_ptr<Transport> makeRdmaTransport(std::shared_ptr<Process> process) {
  return std::make_unique<RdmaTransport>(std::move(process));
}

}  // namespace errand::detail::sim
