#pragma once

#include <errand/transport/rdma/rails.h>

namespace errand::detail {

/// A link over any RDMA data path: it packs frames into packets, and keeps the credit in both directions.
class RdmaLink : public Link, public RemoteRegions, SendQueue::Owner {
 public:
  explicit RdmaLink(LinkParts parts);
  ~RdmaLink() override { RdmaLink::close(); }

  ByteVector address() override;
  ByteVector chosenPorts() override { return rails_ ? trial_.path().encode() : ByteVector(); }
  bool readyToConnect(Bytes peerAddress) override;
  Status connect(Bytes peerAddress) override;
  size_t probeBytes() const override { return rails_ ? trial_.path().route.address.mtuBytes() : 0; }
  bool leavesAnotherPath(const Error& error) override { return trial_.blame(error); }
  void activate() override;

  std::byte* claim(size_t sizeBytes) override;
  void commit(FrameTag tag, size_t sizeBytes) override;
  Outcome sendZcopy(FrameTag tag, Bytes head, Bytes body, Completion& completion) override;

  RemoteRegions* remoteRegions() override { return this; }
  std::unique_ptr<MemoryGrant> expose(const Exposure& exposure, std::vector<RemoteRegion>& regions) override;
  std::unique_ptr<MemoryGrant> exposeRegion(MutableBytes bytes, Rights rights) override;
  bool keepsRegistered(Bytes bytes) override { return context_->memory().isStable(bytes); }
  void read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) override;
  void readIntoDevice(const RemoteKey& key, uint64_t offset, MutableBytes into, DeviceKind& device,
                      Completion& completion) override;
  void write(const RemoteKey& key, uint64_t offset, Bytes from, Completion& completion) override;
  void atomic(const RemoteKey& key, uint64_t offset, const AtomicUpdate& update, uint64_t& previous,
              Completion& completion) override;
  void fence() override { operations_.fence(); }

  void abandon(Completion& completion) override;
  void drain() override;
  void takeControlSocket(std::unique_ptr<Link>& controlSocket, std::optional<FrameTag> notice) override;
  void close() override;
  std::string remark() const override;
  std::string path() const override;

 protected:
  bool usable() const { return connected_ && sendQueue_->status(); }
  /// Whether a packet that costs credit may go on the send queue. If not, the link is serviced when it may.
  bool mayPush();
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

  std::unique_ptr<MemoryGrant> noteIfFailed(Result<std::unique_ptr<MemoryGrant>> grant);
  void start(RemoteOperations::Operation operation);
  bool finishOne();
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
  uint64_t lastTicket_ = 0;
  Grants grants_;
  PathTrial trial_;
  std::unique_ptr<Rails> rails_;  // Null unless the two sides have chosen their ports together.
  LingeringQueuePair::ControlSocket controlSocket_;
  bool connected_ = false;
  bool lingers_ = false;
  bool peerParted_ = false;
  bool peerMisbehaved_ = false;
  bool failureReported_ = false;
};

}  // namespace errand::detail
