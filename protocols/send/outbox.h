#pragma once

#include <errand/protocols/base/connection_control.h>
#include <errand/protocols/base/link_writer.h>
#include <errand/protocols/base/thresholds.h>
#include <errand/protocols/send/chunk_scheduler.h>
#include <errand/protocols/send/send.h>
#include <errand/transport/base/arbiter.h>

#include <map>

namespace errand::detail {

/// Of payloads and attachments, by protocol.
struct SentBytes {
  uint64_t shortEager = 0;
  uint64_t bcopy = 0;
  uint64_t zcopy = 0;
  uint64_t rendezvous = 0;
};

/// A connection's outgoing messages. They start in the order sent, and each is tracked to its one ending.
class Outbox final : Contender, Immovable {
 public:
  Outbox(LinkWriter& writer, ConnectionControl& control) : writer_(writer), control_(control) {}

  /// Messages sent before this wait for it.
  void open(uint64_t creditBytes, uint64_t maxPayloadBytes);
  /// Finishes everything. With `peerSaidGoodbye`, messages that have had no ack are known to be lost.
  void close(const Error& error, bool peerSaidGoodbye);

  /// Sends a small message, if that can be done at once. Nothing is kept of it. Its number is then
  /// `sentMessages()`. With `sync` the peer acks it promptly, and `deliveryOf` says what is known.
  [[gnu::always_inline]] bool trySend(uint16_t handler, Bytes header, Bytes payload, bool sync = false) {
    return header.size() <= wire::kMaxHeaderBytes &&
           trySendWith(
               handler, header.size(), [&](ByteWriter out) { out.putPadded(header); }, payload, sync);
  }
  /// The same for a header that writes itself straight into the frame.
  template <class Header>
  requires requires(Header header, ByteWriter out) { header.write(out); }
  [[gnu::always_inline]] bool trySend(uint16_t handler, const Header& header, Bytes payload,
                                      bool sync = false) {
    static_assert(sizeof header % 8 == 0);
    return trySendWith(
        handler, sizeof header, [&](ByteWriter out) { header.write(out); }, payload, sync);
  }
  /// Of such a message, unless it has been refused.
  Delivery deliveryOf(uint64_t message) const;
  /// Has `send` hear the ack of such a message, whose delivery is Unknown.
  void awaitAck(Send& send, uint64_t message);
  /// Why a message with these parts would fail for its size, if it would. Only once open.
  Status check(const Source& payload, std::span<const Attachment> attachments) const;
  /// The hooks may run before this returns.
  void send(Send& send);
  /// Cancels what can still be cancelled. A message that has left goes on waiting for its ack.
  void withdraw(Send& send, Urgency urgency);

  /// While it is paused no message starts, and those that have started go on.
  void setPaused(bool paused);
  bool paused() const { return paused_; }
  /// Fails the messages that ask for new work and have not started.
  void failNewWork(const Error& error);
  /// Shortens `unfetchedTimeout`, for a node that is leaving.
  void limitUnfetchedTime(Duration limit);

  // Frames from the peer. False means that it broke the protocol.
  [[nodiscard]] bool onReceipts(uint32_t acked, uint32_t creditUnits) {
    if (isUnlikely(!advanceAcked(acked) || !credit_.restore(creditUnits))) return false;
    if (isUnlikely(!unacked_.empty() || !queue_.empty())) actOnReceipts(creditUnits > 0);
    return true;
  }
  [[nodiscard]] bool onHold(uint64_t message);
  void onAdmit(uint64_t message);
  /// Sets `unclaimed` if no Send is left to hear of it.
  [[nodiscard]] bool onRefuse(uint64_t message, const Error& error, bool& unclaimed);
  [[nodiscard]] bool onCts(const wire::Cts& cts);
  [[nodiscard]] bool onWindow(const wire::Window& window) { return chunks_.onWindow(window); }
  void onFin(uint64_t message, uint32_t part, const Status& status);
  void onRoom();

  bool idle() const { return queue_.empty() && unacked_.empty() && index_.empty(); }
  /// Messages that have left, and that the peer is not yet known to have seen.
  uint64_t unconfirmedMessages() const { return sent_ - acked_; }
  size_t queuedMessages() const { return queuedMessages_; }
  uint64_t queuedBytes() const { return queuedBytes_; }
  const CreditWindow& credit() const { return credit_; }
  const Thresholds& thresholds() const { return thresholds_; }
  /// Whether the queue waits for the link, and not for credit.
  bool blocked() const { return writer_.blocked(); }
  uint64_t sentMessages() const { return sent_; }
  const SentBytes& sentBytes() const { return sentBytes_; }
  /// Those that are queued or that the peer may name. One may come twice.
  template <class Visit>
  void forEachSend(Visit visit) const {
    for (const Send& send : queue_) visit(send);
    for (const auto& [number, send] : index_) visit(*send);
  }

 private:
  friend class ChunkScheduler;
  friend class Offer;
  friend class Transfer;
  enum class Emitted { All, Some, NoRoom, NoCredit };

  static size_t frameBytesFor(size_t headerBytes, size_t payloadBytes) {
    return sizeof(wire::Prefix) + roundUp(headerBytes, 8) + payloadBytes;
  }

  template <class WriteHeader>
  [[gnu::always_inline]] bool trySendWith(uint16_t handler, size_t headerBytes, WriteHeader writeHeader,
                                          Bytes payload, bool sync) {
    const auto fill = [&](std::byte* to) {
      copyBytes(to, payload);
      return true;
    };
    return isLikely(queue_.empty()) && isLikely(payload.size() < singleFrameBytes_) &&
           writeFrame(wire::messageTag(handler) | (sync ? wire::kSync : 0), headerBytes, writeHeader,
                      payload.size(), fill);
  }

  template <class WriteHeader, class Fill>
  [[gnu::always_inline]] bool writeFrame(FrameTag tag, size_t headerBytes, WriteHeader writeHeader,
                                         size_t payloadBytes, Fill fill) {
    const size_t frameBytes = frameBytesFor(headerBytes, payloadBytes);
    const uint32_t cost = wire::creditCost(frameBytes);
    if (isUnlikely(frameBytes > thresholds_.maxFrameBytes) || isUnlikely(!credit_.covers(cost))) return false;
    LinkWriter& writer = writer_;
    std::byte* room = writer.claim(frameBytes);
    if (isUnlikely(room == nullptr)) return false;
    // From the end, so that the line which the peer polls is written in one go, before it can take it back.
    if (!fill(room + frameBytes - payloadBytes)) return false;
    writeHeader(ByteWriter(room + sizeof(wire::Prefix)));
    const wire::Prefix prefix = writer.receipts().prefix(headerBytes);
    ByteWriter out(room);
    out.write(prefix.headerBytes);
    out.write(prefix.creditUnits);
    out.write(prefix.acked);

    writer.receipts().sent(prefix.creditUnits);
    credit_.take(cost);
    ++sent_;
    Counters& counters = writer.loop().counters();
    if (frameBytes <= thresholds_.maxShortBytes) {
      ++counters.shortMessages;
      sentBytes_.shortEager += payloadBytes;
    } else {
      ++counters.bcopyMessages;
      sentBytes_.bcopy += payloadBytes;
    }
    writer.commit(tag, {room, frameBytes});
    return true;
  }

  [[gnu::noinline]] void prepareDevicePayload(Send& send);
  bool fitsOneFrame(const Send& send) const;
  Turn takeTurn() override;
  Emitted emit(Send& send);
  Emitted emitSingleFrame(Send& send);
  void failForShortage();
  void markStarted(Send& send, bool awaitsAck);
  void pump();
  [[gnu::noinline]] void enter(Contender& contender);
  void dequeue(Send& send);
  void index(Send& send);
  Send* find(uint64_t message) const;
  bool advanceAcked(uint32_t acked) {
    const uint64_t count = acked_ + (acked - static_cast<uint32_t>(acked_));
    if (isUnlikely(count > sent_)) return false;
    acked_ = count;
    return true;
  }
  [[gnu::noinline]] void actOnReceipts(bool moreCredit);
  Send* takeUnacked(uint64_t message);
  [[gnu::noinline]] void admit(Send& send);
  void failSource(Send& send, uint32_t part, const Error& error);
  void abort(Send& send, const Error& error, Urgency urgency);
  [[gnu::noinline]] void settle(Send& send);
  void finish(Send& send, const Status& status);

  LinkWriter& writer_;
  ConnectionControl& control_;
  Thresholds thresholds_;
  uint64_t singleFrameBytes_ = 0;  // The threshold of that name, or 0 while no message may start.
  CreditWindow credit_;
  uint64_t sent_ = 0;
  uint64_t acked_ = 0;
  SentBytes sentBytes_;
  List<Send, QueuedTag> queue_;
  List<Send, UnackedTag> unacked_;
  std::map<uint64_t, Send*> index_;  // Those that the peer may name: held, or with a Transfer.
  Arbiter arbiter_;                  // Shares the link between this queue, chunks and keys.
  ChunkScheduler chunks_{*this};
  Duration unfetchedLimit_ = kForever;
  bool pumping_ = false;
  bool paused_ = false;
  size_t queuedMessages_ = 0;
  uint64_t queuedBytes_ = 0;
  uint64_t unclaimedRefusals_ = 0;
  uint64_t heldSmallMessage_ = 0;  // A peer holds only the one that it was handling as it said goodbye.
  bool peerSaidGoodbye_ = false;
  uint64_t maxPayloadBytes_ = UINT64_MAX;
  Status closed_;
  Calling<Job, Outbox, &Outbox::failForShortage> shortageJob_{*this};
};

}  // namespace errand::detail
