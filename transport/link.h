// The message-shaped interface between transports and protocols.
#pragma once

#include <errand/transport/base/codec.h>
#include <errand/transport/base/error.h>
#include <errand/transport/link_memory.h>

#include <memory>
#include <optional>
#include <string>

namespace errand::detail {

/// Travels with a frame. A link looks at no bit but kChunkBit.
using FrameTag = uint32_t;

/// Marks a frame that is a head of kChunkHeadBytes and then bulk bytes, which a link may hand over in pieces.
inline constexpr FrameTag kChunkBit = 0x80;
inline constexpr size_t kChunkHeadBytes = 16;
/// Every link takes frames of this size, and none takes more than the other, chunks apart.
inline constexpr size_t kMinFrameLimitBytes = 8000;
inline constexpr size_t kMaxFrameLimitBytes = 65528;

struct LinkLimits {
  /// Frames up to this size travel inline.
  size_t maxShortBytes = 0;
  /// For `claim`, and for `sendZcopy` without kChunkBit. A multiple of 8.
  size_t maxFrameBytes = kMinFrameLimitBytes;
  /// The body of `sendZcopy` with kChunkBit, or 0 if that call gains nothing over `claim`.
  size_t maxChunkBytes = 0;
  /// For one `read`, or 0 if the link has no RemoteReads. It may change from one to the next.
  size_t maxReadBytes = 0;
  /// For one `readIntoDevice`, or 0 if the link has none.
  size_t maxDeviceReadBytes = 0;
  /// For one `write`, or 0 if the link has no RemoteRegions.
  size_t maxWriteBytes = 0;
  /// The abilities of the updates that `atomic` takes, at both ends. They are atomic among themselves on one
  /// device, but not against the CPU: a word must be updated either this way or that.
  uint16_t atomics = 0;
  /// Equal for the links of a worker that are on one device.
  const void* device = nullptr;
  /// Whether destroying a MemoryGrant and `abandon` are harmless while the peer is at work. If not, they may
  /// fail the link, so protocols first try to agree with the peer.
  bool revokesFreely = true;

  /// Where this link finds that each protocol starts to pay.
  size_t fragmentedBytes = SIZE_MAX;  ///< For an attachment that would fit the message's first frame.
  size_t zeroCopyBytes = SIZE_MAX;
  size_t rendezvousBytes = SIZE_MAX;
  size_t unsharedRendezvousBytes = 0;  ///< If that is later for memory outside Buffers.
  size_t streamedRendezvousBytes = 256 << 10;
};

/// The user of a link. These calls come only from the loop, never from within a call to the link but `drain`.
/// They may close the link but not destroy it.
class LinkSink {
 public:
  /// `frame` is 8-byte aligned, lent for this call, and may be in memory that the peer can still write.
  virtual void onFrame(FrameTag tag, Bytes frame) = 0;
  /// A link that can choose where bytes land uses these two for chunks, in place of `onFrame`. The first says
  /// where the body goes from `offset` on, if there is such a place. `piece` is in that place or else lent.
  virtual MutableBytes destinationOf(Bytes /*head*/, size_t /*offset*/) { return {}; }
  virtual void onChunk(Bytes /*head*/, size_t /*offset*/, Bytes /*piece*/) {}
  /// A send that found no room is worth trying again.
  virtual void onRoom() = 0;
  /// The sink answers with `close()`. A stream link repeats this until then.
  virtual void onLinkFailed(const Error& error) = 0;

 protected:
  ~LinkSink() = default;
};

class Link;

/// Lets a connection go on over another stream. Only links over a stream have it.
class StreamSwitching {
 public:
  /// Always has room for its small frame, after which the link has none until `reopen`.
  virtual void sendLast(FrameTag tag, Bytes frame) = 0;
  virtual void reopen() = 0;
  /// Reports the completions that are due, and has `next` expect what this link did. False if some of what
  /// was sent has not left.
  virtual bool handOver(Link& next) = 0;

 protected:
  ~StreamSwitching() = default;
};

/// A reliable, ordered channel of frames to one peer. What is sent in a turn of the loop leaves by the end of
/// that turn. A link that has failed has no room.
class Link : Immovable {
 public:
  enum class Outcome : uint8_t { Done, Started, NoRoom };

  virtual ~Link() = default;

  const LinkLimits& limits() const { return limits_; }
  void setSink(LinkSink& sink) { sink_ = &sink; }

  /// What the link can do besides carrying frames. Each is null if it cannot, and otherwise lives as long as
  /// the link.
  virtual RemoteReads* remoteReads() { return remoteRegions(); }
  virtual RemoteRegions* remoteRegions() { return nullptr; }
  virtual StreamSwitching* streamSwitching() { return nullptr; }

  /// Wire-up. The dialler sends its `address()`; the acceptor connects to it and answers with its own, to
  /// which the dialler connects. The dialler then sends the first frame.
  virtual ByteVector address() { return {}; }
  /// Goes with the dialler's address, if its transport has `ports`.
  virtual ByteVector chosenPorts() { return {}; }
  virtual Status connect(Bytes /*peerAddress*/) { return {}; }
  /// False while `connect` would block on something that is being looked up. Ask again soon: it turns true
  /// within a bounded time.
  virtual bool readyToConnect(Bytes /*peerAddress*/) { return true; }
  /// The least size of a first frame that proves the path.
  virtual size_t probeBytes() const { return 0; }
  /// The dialler gives this link up, for that reason. True if its transport would now try another path.
  virtual bool leavesAnotherPath(const Error&) { return false; }

  /// The handshake has chosen this link to carry the connection's traffic.
  virtual void activate() {}

  /// Short and bcopy sends: 8-byte aligned room for a frame, or null. `commit` sends it, with the same size.
  /// A claim that is not committed lapses at the next call.
  virtual std::byte* claim(size_t sizeBytes) = 0;
  virtual void commit(FrameTag tag, size_t sizeBytes) = 0;

  /// What `claim` would give for anything smaller, if the link knows that in advance. Otherwise empty.
  MutableBytes knownRoom() const { return knownRoom_; }
  /// A frame is likely in a few hundred instructions. Fetching its room from a peer that polls it takes about
  /// as long.
  void expectFrame() const {
    if (!knownRoom_.empty()) prefetchTwoLinesToWrite(knownRoom_.data());
  }

  /// Copies a frame into the link, unless there is no room.
  bool send(FrameTag tag, Bytes frame) {
    std::byte* room = claim(frame.size());
    if (room == nullptr) return false;
    copyBytes(room, frame);
    commit(tag, frame.size());
    return true;
  }

  /// Sends one frame of `head`, which is copied, and `body`, which is in use until the completion if the
  /// outcome is Started. A link that cannot send from the caller's memory copies both.
  virtual Outcome sendZcopy(FrameTag tag, Bytes head, Bytes body, Completion&) {
    std::byte* room = claim(head.size() + body.size());
    if (room == nullptr) return Outcome::NoRoom;
    copyBytes(room, head);
    copyBytes(room + head.size(), body);
    commit(tag, head.size() + body.size());
    return Outcome::Done;
  }

  /// From now on the link touches neither the completion nor the memory of its operations. Frames that were
  /// sent still arrive intact, or else the link fails.
  virtual void abandon(Completion& completion) = 0;

  /// Says whether chunks are due, for a link that must avoid reading ahead to place them.
  virtual void expectChunks(bool /*expected*/) {}

  /// From `onFrame`: later frames had better wait until the loop has run its jobs.
  virtual void pauseInput() {}

  /// Hands over the frames that have already arrived, since the peer is known to be gone.
  virtual void drain() {}

  /// Comes just before `close`, with the stream whose end tells the peer that nothing more will arrive. A
  /// link whose last frames are still on their way takes it, and closes it after them. The peer may see that
  /// end before it can see them, so if they have reached its device an empty frame `notice` goes first.
  /// `controlSocket` is null if the peer has gone.
  virtual void takeControlSocket(std::unique_ptr<Link>& /*controlSocket*/,
                                 std::optional<FrameTag> /*notice*/) {}

  /// Abandons every operation and calls the sink no more. Needs no help from the peer.
  virtual void close() = 0;

  /// What an operator should know of how the link works now, such as a fallback in use. Often empty.
  virtual std::string remark() const { return {}; }
  /// The way that it takes, if its transport has a choice.
  virtual std::string path() const { return {}; }

 protected:
  LinkLimits limits_;
  LinkSink* sink_ = nullptr;
  MutableBytes knownRoom_;
};

}  // namespace errand::detail
