#pragma once

#include <errand/transport/mlx5/tag_commands.h>
#include <errand/transport/mlx5/tag_format.h>
#include <errand/transport/rdma/fresh_addresses.h>
#include <errand/transport/rdma/packet.h>
#include <errand/transport/tag_offload.h>

#include <deque>

namespace errand::detail::mlx5 {

class MatchingReceiver;

/// The longest message that a peer sends eagerly. No entry has less room, since the device would answer a
/// longer one by failing the queue pair.
inline constexpr size_t kMaxEagerTagBytes = kMaxPacketBytes - sizeof(RecordHeader) - TaggedFrame::kHeadBytes;

/// One place in a device's tag list, from when it is appended until the device and the link are done with it.
struct TagEntry {
  /// Null once the user has no more to do with it.
  OffloadedTag* receive = nullptr;
  /// The receive's memory, and where the device writes: the same, or a bounce buffer after room for a head.
  MutableBytes wanted{};
  MutableBytes landing{};
  std::shared_ptr<Region> region = nullptr;
  Slot* bounce = nullptr;
  size_t pinnedBytes = 0;

  bool inUse = false;
  uint8_t commands = 0;  ///< Those that have yet to end.
  bool onDevice = false;
  bool heldByLink = false;

  // Once matched.
  bool matched = false;
  bool handedBack = false;
  bool givenUp = false;  ///< Its queue pair has gone.
  uint32_t qpNumber = 0;
  uint64_t sender = 0;  ///< As `MatchingReceiver::senderOf` has it.
  uint32_t sizeBytes = 0;
  ibv_tmh header{};

  bool isRendezvous() const { return header.opcode == IBV_TMH_RNDV; }
};

/// A device's tag list, and the count of unexpected messages that keeps it in step.
class DeviceTagList final : public TagList, Immovable {
 public:
  static constexpr uint32_t kMostEntries = 64;
  /// An entry can be appended, removed and then given up, and one command is for the count alone.
  static constexpr uint32_t commandsFor(uint32_t entries) { return 3 * entries + 1; }

  DeviceTagList(MatchingReceiver& receiver, uint32_t capacity);
  /// Does nothing if it has succeeded before.
  Status open(const Route& route);

  Outcome add(OffloadedTag& receive, uint64_t tag, MutableBytes into) override;
  bool remove(OffloadedTag& receive) override;
  void abandon(OffloadedTag& receive) override;

  // For the path.
  void onCommandEnded(TagCqe cqe);
  /// Whether a CQE of a match makes sense.
  bool expects(TagCqe cqe) const;
  /// Notes such a start of a match, its end, or both. Null if no link waits for it.
  TagEntry* onMatch(TagCqe cqe);
  /// No CQE will end the matches of that queue pair, which has been destroyed.
  void forget(uint32_t qpNumber);
  /// Tells the device of the messages that have been handled, if it needs to know.
  void synchroniseIfDue();

  // For links.
  /// An unexpected message has been through software matching, or never will.
  void countHandled() { ++handled_; }
  /// Waits for the device to finish with a matched entry, or takes the memory from it at the cost of the
  /// link.
  void stop(TagEntry& entry);
  /// Its frame will not be accepted.
  void lose(TagEntry& entry);
  /// The link is done with it.
  void release(TagEntry& entry);
  /// Room for the frame of an eager message that the device has placed. Only its head is ever written.
  std::byte* blankFrame() { return blankFrame_; }

 private:
  static constexpr uint16_t kNoEntry = UINT16_MAX;

  uint16_t indexOf(const TagEntry& entry) const { return &entry - entries_.data(); }
  uint16_t report() { return reported_ = handled_; }
  bool overlapsAnother(Bytes memory) const;
  std::optional<Segment> findLanding(TagEntry& entry, MutableBytes into);
  void stopAll(const Error& why);
  std::optional<bool> askToRemove(TagEntry& entry);
  void unpin(TagEntry& entry);
  void freeIfDone(TagEntry& entry);

  MatchingReceiver& receiver_;
  DirectPath& path_;
  DeviceContext& context_;
  SlotPool bounces_;
  FreshAddresses addresses_;
  std::vector<TagEntry> entries_;
  std::deque<uint16_t> free_;  // In the order that the device fills them. The last is never used.
  TagCommands commands_;
  size_t pinnedBytes_ = 0;
  uint32_t waiting_ = 0;  // Entries that may still match.
  uint16_t handled_ = 0;
  uint16_t reported_ = 0;
  bool synchronising_ = false;
  bool roomWanted_ = false;
  bool broken_ = false;
  alignas(8) std::byte blankFrame_[TaggedFrame::kHeadBytes + kMaxEagerTagBytes] = {};
};

}  // namespace errand::detail::mlx5
