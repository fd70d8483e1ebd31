#pragma once

#include <errand/transport/rdma/device_context.h>
#include <errand/transport/rdma/fresh_addresses.h>
#include <errand/transport/rdma/remote_operations.h>

namespace errand::detail {

/// A link over any RDMA data path: it packs frames into packets, and keeps the credit in both directions.
class RdmaLink : public Link, public RemoteRegions, SendQueue::Owner {
 public:
  RdmaLink(std::shared_ptr<DeviceContext> context, std::unique_ptr<SendQueue> sendQueue, const Route& route);
  ~RdmaLink() override { RdmaLink::close(); }

  ByteVector address() override;
  Status connect(Bytes peerAddress) override;
  void activate() override { lingers_ = true; }

  std::byte* claim(size_t sizeBytes) override;
  void commit(FrameTag tag, size_t sizeBytes) override;
  Outcome sendZcopy(FrameTag tag, Bytes head, Bytes body, Completion& completion) override;

  RemoteRegions* remoteRegions() override { return this; }
  std::unique_ptr<MemoryGrant> expose(const Exposure& exposure, std::vector<RemoteRegion>& regions) override;
  std::unique_ptr<MemoryGrant> exposeRegion(MutableBytes bytes, Rights rights) override {
    return expose(bytes, rights);
  }
  void read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) override;
  void write(const RemoteKey& key, uint64_t offset, Bytes from, Completion& completion) override;
  void atomic(const RemoteKey& key, uint64_t offset, const AtomicUpdate& update, uint64_t& previous,
              Completion& completion) override;
  void fence() override { operations_.fence(); }

  void abandon(Completion& completion) override;
  void drain() override;
  void takeControlSocket(std::unique_ptr<Link>& controlSocket, std::optional<FrameTag> notice) override;
  void close() override;
  std::string remark() const override;

 protected:
  bool usable() const { return connected_ && sendQueue_->status(); }
  /// Puts the open packet on the send queue, if there is credit and room.
  virtual bool trySeal();
  SendQueue::Entry entryFor(Slot* slot, size_t sizeBytes);
  void postIfMany();
  void service() override;

  void onPacket(Bytes packet) final;
  /// Gets the next frame in place of the sink, if `awaitsFrame_`.
  virtual void onAwaitedFrame(FrameTag /*tag*/, Bytes /*frame*/) {}
  /// Whether the peer may send a packet that costs credit, and the arrival of one.
  bool expectsPacket() const { return !peerParted_ && sendQueue_->window().expectsPacket(); }
  void onConsumed(bool peerStarved);
  /// Nothing more from the peer is looked at.
  void onMisbehaviour(std::string_view what);
  bool misbehaved() const { return peerMisbehaved_; }

 private:
  /// Comes before the queue pair's own address.
  struct Terms {
    uint32_t maxMessageBytes;
    uint16_t atomics;
    uint16_t credits;
  };
  static_assert(sizeof(Terms) == 8);

  std::unique_ptr<MemoryGrant> expose(Bytes bytes, Rights rights);
  void start(const RemoteOperations::Operation& operation);
  bool openPacket();
  SendQueue::Entry seal(uint8_t flags);
  void grantIfDue();
  void flush();
  bool deliver(Bytes packet);
  void reportFailure();

 protected:
  const std::shared_ptr<DeviceContext> context_;
  Loop& loop_;
  std::unique_ptr<SendQueue> sendQueue_;  // Null once closed.
  Slot* packet_ = nullptr;  // Takes frames until the end of the turn, or while there is no credit.
  size_t packetBytes_ = 0;
  uint32_t credits_ = 0;
  uint32_t maxMessageBytes_ = 0;
  bool sinkWantsRoom_ = false;
  bool awaitsFrame_ = false;
  Calling<Job, RdmaLink, &RdmaLink::flush> flushJob_{*this};

 private:
  const Terms terms_;
  RemoteOperations operations_;
  FreshAddresses addresses_;
  LingeringQueuePair::ControlSocket controlSocket_;
  bool connected_ = false;
  bool lingers_ = false;
  bool peerParted_ = false;
  bool peerMisbehaved_ = false;
  bool failureReported_ = false;
};

}  // namespace errand::detail
