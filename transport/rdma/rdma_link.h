#pragma once

#include <errand/transport/rdma/hub.h>
#include <errand/transport/rdma/remote_operations.h>

namespace errand::detail {

/// A link over any RDMA data path: it packs frames into packets, and keeps the credit in both directions.
class RdmaLink final : public Link, Lane::Owner {
 public:
  RdmaLink(std::shared_ptr<Hub> hub, std::unique_ptr<Lane> lane, const Route& route);
  ~RdmaLink() override { RdmaLink::close(); }

  ByteVector address() override;
  Status connect(Bytes peerAddress) override;
  void activate() override { lingers_ = true; }

  std::byte* claim(size_t sizeBytes) override;
  void commit(FrameTag tag, size_t sizeBytes) override;
  Outcome sendZcopy(FrameTag tag, Bytes head, Bytes body, Completion& completion) override;

  std::unique_ptr<Exposure> expose(Bytes bytes, const SharedBuffer*) override {
    return expose(bytes, kMayRead);
  }
  std::unique_ptr<Exposure> exposeRegion(MutableBytes bytes, Rights rights) override {
    return expose(bytes, rights);
  }
  void read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) override;
  void write(const RemoteKey& key, uint64_t offset, Bytes from, Completion& completion) override;
  void atomic(const RemoteKey& key, uint64_t offset, const AtomicUpdate& update, uint64_t& previous,
              Completion& completion) override;
  void fence() override { operations_.fence(); }

  void abandon(Completion& completion) override;
  void drain() override;
  void holdLifeline(std::unique_ptr<Link>& lifeline) override;
  void close() override;
  std::string remark() const override;

 private:
  /// Comes before the pipe's own address.
  struct Terms {
    uint32_t maxMessageBytes;
    uint16_t atomics;
    uint16_t credits;
  };

  bool usable() const { return connected_ && lane_->status(); }
  std::unique_ptr<Exposure> expose(Bytes bytes, Rights rights);
  void start(const RemoteOperations::Operation& operation);
  bool openPacket();
  bool trySeal();
  Lane::Entry seal(uint8_t flags);
  Lane::Entry entryFor(Slot* slot, size_t sizeBytes);
  void grantIfDue();
  void flush();
  void onPacket(Bytes packet) override;
  bool deliver(Bytes packet);
  void service() override;
  void reportFailure();

  const std::shared_ptr<Hub> hub_;
  Loop& loop_;
  std::unique_ptr<Lane> lane_;  // Null once closed.
  const Terms terms_;
  RemoteOperations operations_;
  std::unique_ptr<Link> lifeline_;

  Slot* packet_ = nullptr;  // Takes frames until the end of the turn, or while there is no credit.
  size_t packetBytes_ = 0;
  uint32_t credits_ = 0;
  bool connected_ = false;
  bool sinkWantsRoom_ = false;
  bool lingers_ = false;
  bool peerParted_ = false;
  bool peerMisbehaved_ = false;
  bool failureReported_ = false;
  Calling<Job, RdmaLink, &RdmaLink::flush> flushJob_{*this};
};

}  // namespace errand::detail
