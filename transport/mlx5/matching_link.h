#pragma once

#include <errand/transport/mlx5/matching_receiver.h>
#include <errand/transport/rdma/rdma_link.h>

namespace errand::detail::mlx5 {

/// A link whose frames that carry a tag go past the peer's tag list, if the peer has one. An eager frame
/// becomes a packet with a tag header. Any other follows such a packet, and is otherwise sent as usual.
/// Sending is in matching_sends.cpp, and receiving in matching_link.cpp.
class MatchingLink final : public RdmaLink {
 public:
  MatchingLink(LinkParts parts, DeviceTagList& list, TagChannel& channel);
  ~MatchingLink() override { MatchingLink::close(); }

  void activate() override;
  std::byte* claim(size_t sizeBytes) override;
  void commit(FrameTag tag, size_t sizeBytes) override;
  Outcome sendZcopy(FrameTag tag, Bytes head, Bytes body, Completion& completion) override;
  void read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) override;
  void abandon(Completion& completion) override;
  void close() override;

  // From the path. Each may close the link.
  /// A match has started, or ended, or both.
  void onMatch(TagEntry& entry, TagCqe cqe);
  void onUnexpected(MutableBytes packet, std::optional<uint32_t> immediate);
  void onUntagged(Bytes packet, bool fromDevice);
  void onQueuePairGone() { channel_ = nullptr; }
  using RdmaLink::misbehaved;
  using RdmaLink::onMisbehaviour;

 private:
  /// In the immediate data of an eager packet, above the user's bits.
  static constexpr uint32_t kStarvedBit = 1U << 31;

  /// The last record of the open packet, which has yet to take its form.
  struct Unsent {
    TaggedFrame frame;
    size_t offset;
  };
  /// A rendezvous request from here that awaits its FIN.
  struct Request {
    uint32_t id;
    uint64_t word;
  };
  /// A read that waits for the device's own.
  struct Fetch {
    TagEntry* entry;
    RemoteKey key;
    uint64_t offset;
    MutableBytes into;
    Completion* completion;
  };

  bool trySeal() override;
  bool trySendTagged();
  bool trySplitPacket();
  void sendEager(const TaggedFrame& frame);
  void sendAhead(const TaggedFrame& frame, Slot* slot);
  void sendFins();
  void onFin(Bytes packet, bool fromDevice);

  void service() override;
  bool admitTagged();
  void awaitFrame();
  void onSilence();
  void onAwaitedFrame(FrameTag tag, Bytes frame) override;
  void deliverEager(const ibv_tmh& header, uint32_t immediate, MutableBytes frame, TagEntry* entry);
  void deliverMatched(TagEntry& entry, FrameTag tag, Bytes frame, bool placed);
  void onFetchEnded(TagEntry& entry);
  void finishFetch(TagEntry& entry);
  void oweFin(const ibv_tmh& request);

  DeviceTagList& list_;
  TagUser& user_;
  TagChannel* channel_;
  TagFormat format_;
  std::unique_ptr<TagFraming> framing_;  // Null unless the link is active and the peer matches tags.

  std::optional<Unsent> unsent_;
  std::vector<Request> requests_;
  uint32_t lastRequestId_ = 0;

  /// The match whose frame has not been handed over. If there is none but a frame is awaited, its tag was
  /// unexpected.
  TagEntry* matched_ = nullptr;
  /// The rendezvous that the next `read` is for.
  TagEntry* offered_ = nullptr;
  std::vector<Fetch> fetches_;
  std::vector<ibv_tmh> finsOwed_;
  Calling<Timer, MatchingLink, &MatchingLink::onSilence> silence_{*this};
};

}  // namespace errand::detail::mlx5
