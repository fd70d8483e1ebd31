// Matching of opaque 64-bit tags by a device. docs/mlx5-offloads.md has the rules that keep matches in order.
//
// The user of a link goes on sending and receiving plain frames. The link asks it which of them carry a tag,
// and tells it, as it hands such a frame over, which receive the device has chosen.
#pragma once

#include <errand/transport/link.h>

namespace errand::detail {

/// How a frame that carries a tag is to be sent.
struct TaggedFrame {
  /// The start of an eager frame, which does not travel. The device places what follows it.
  static constexpr size_t kHeadBytes = 16;

  enum class Form : uint8_t {
    Eager,       ///< It is a head and a whole message.
    Rendezvous,  ///< Its message is all that `key` exposes, and the peer's device may fetch that.
    Announced,   ///< Anything else. The peer's device only chooses the receive.
  };

  Form form;
  uint64_t tag;
  /// For Eager, 49 bits from which the peer restores the head. For Rendezvous, what `onFetched` is given.
  uint64_t word = 0;
  RemoteKey key{};
};

/// What the frames of one link mean.
class TagFraming : Immovable {
 public:
  virtual ~TagFraming() = default;

  /// Sees every frame that is sent, in order. Of one that is sent from the caller's memory, it sees the head.
  virtual std::optional<TaggedFrame> describe(FrameTag tag, Bytes frame) = 0;
  /// Writes the head of an eager frame that has arrived.
  virtual FrameTag restore(uint64_t tag, uint64_t word, std::byte* head) const = 0;
  /// The peer's device has matched a rendezvous, and fetched all of it.
  virtual void onFetched(uint64_t word, LinkSink& sink) const = 0;
};

/// A list's part of a receive.
struct OffloadedTag {
  uint16_t entry = 0;
};

/// The device's choice for the frame that a link is handing over. If it is fetching the message, the first
/// `read` on the link waits for that, instead of reading.
struct TagMatch {
  uint64_t tag;
  /// Null if it has been abandoned since. The list is done with it.
  OffloadedTag* receive;
  /// An eager message is in the receive's memory, and the frame has other bytes in its place.
  bool placed = false;
  /// The user sets this, unless it drops the frame.
  bool accepted = false;
};

/// The receives that one device matches, oldest first. A receive takes no message while one that the device
/// missed is still to be handed over.
class TagList {
 public:
  enum class Outcome : uint8_t {
    Added,
    Full,        ///< `TagUser::onListRoom` will follow.
    InUse,       ///< The memory overlaps that of another receive. Likewise.
    Unsuitable,  ///< The device cannot use the memory.
  };

  /// The receive stays in use until it is removed, abandoned, in a TagMatch or lost.
  virtual Outcome add(OffloadedTag& receive, uint64_t tag, MutableBytes into) = 0;
  /// Blocks until the device has answered, which needs no peer. False if a message has taken the receive.
  virtual bool remove(OffloadedTag& receive) = 0;
  /// Takes back the memory of a receive that a message has taken, if need be at the cost of its link.
  virtual void abandon(OffloadedTag& receive) = 0;

 protected:
  ~TagList() = default;
};

/// These run no user code, and can run within any call to a link.
class TagUser {
 public:
  virtual std::unique_ptr<TagFraming> makeFraming() = 0;
  /// A link whose messages `list` can match has been activated, or has closed.
  virtual void onLinkOpened(std::shared_ptr<TagList> list) = 0;
  virtual void onLinkClosed(const TagList& list) = 0;
  virtual void onListRoom() = 0;

  /// A message has taken the receive. Its frame follows, or else `onLost`.
  virtual void onTaken(OffloadedTag& receive) = 0;
  /// The frame will not be accepted. `fetched` means that the sender may think otherwise.
  virtual void onLost(OffloadedTag& receive, bool fetched) = 0;

  /// Set while a link hands over a frame that the device has matched. The user clears it as it takes it.
  TagMatch* arriving = nullptr;

 protected:
  ~TagUser() = default;
};

}  // namespace errand::detail
