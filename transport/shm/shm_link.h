#pragma once

#include <errand/transport/base/fifo.h>
#include <errand/transport/shm/device_reads.h>
#include <errand/transport/shm/offers.h>
#include <errand/transport/shm/peer_memory.h>
#include <errand/transport/shm/ring.h>
#include <errand/transport/shm/setup.h>
#include <errand/transport/system/poller.h>

#include <functional>

namespace errand::detail {

class ShmLink final : public Link, RemoteReads, Polled, Watcher {
 public:
  /// Takes over the offers of a link that ends while the peer still has buffers on loan.
  using Heir = std::function<void(std::unique_ptr<ShmOffers>)>;

  ShmLink(Loop& loop, Poller& poller, Heir heir);
  ~ShmLink() override;

  /// Makes this the dialler's side.
  Status invite();

  ByteVector address() override { return invitation_; }
  Status connect(Bytes peerAddress) override;
  std::byte* claim(size_t sizeBytes) override;
  void commit(FrameTag tag, size_t sizeBytes) override;
  RemoteReads* remoteReads() override { return this; }
  std::unique_ptr<MemoryGrant> expose(const Exposure& exposure, std::vector<RemoteRegion>& regions) override;
  void read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) override;
  void readIntoDevice(const RemoteKey& key, uint64_t offset, MutableBytes into, DeviceKind& device,
                      Completion& completion) override;
  std::optional<SharedBuffer> borrow(const RemoteKey& key, size_t sizeBytes) override;
  void abandon(Completion& completion) override;
  void pauseInput() override;
  void drain() override;
  void close() override;
  std::string remark() const override;

 private:
  bool poll() override;
  bool arm() override;
  void onEvents(uint32_t events) override;
  void open();
  void disarm();
  [[gnu::noinline]] void receive(int maxFrames);
  [[gnu::cold, gnu::noinline]] void onCorruption();
  [[gnu::cold, gnu::noinline]] void awaitRoom();
  [[gnu::noinline]] bool serveTransfers();
  void readNext();
  void notifyPeer();
  void wakePeer(uint32_t reason);

  Loop& loop_;
  std::optional<RingWriter> writer_;
  std::optional<RingReader> reader_;
  int framesLeft_ = 0;    // Of this `receive`.
  size_t readsDone_ = 0;  // At the front of `reads_`, and yet to be told.
  bool open_ = false;
  bool armed_ = false;
  bool blocked_ = false;
  const std::shared_ptr<ShmSession> session_ = std::make_shared<ShmSession>();
  Calling<Job, ShmLink, &ShmLink::notifyPeer> notifyJob_{*this};
  Fifo<ShmRead> reads_;
  std::unique_ptr<ShmOffers> offers_;
  std::optional<ShmPeerMemory> peerMemory_;
  std::unique_ptr<ShmDeviceReads> deviceReads_;

  Poller& poller_;
  Heir heir_;
  ShmSetup setup_;
  ByteVector invitation_;
};

}  // namespace errand::detail
