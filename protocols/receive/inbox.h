#pragma once

#include <errand/protocols/receive/arrival.h>
#include <errand/protocols/receive/chunk_window.h>

#include <map>

namespace errand::detail {

/// A connection's incoming messages: it gives each to its handler, sends the ack, and feeds the payload
/// receives.
class Inbox : Immovable {
 public:
  /// Indexed by handler. Null, or past the end, is none.
  using Handlers = std::vector<MessageHandler*>;

  /// Payload receives keep `owner` alive.
  Inbox(LinkWriter& writer, ConnectionControl& control, Counted& owner, const Handlers& handlers)
      : writer_(writer),
        control_(control),
        owner_(owner),
        handlers_(handlers),
        maxBulkBytes_(writer.loop().options().maxBulkBytes),
        window_(writer) {}

  // Frames from the peer. False means that it broke the protocol.
  /// `body` is all that follows the prefix.
  [[nodiscard]] bool onMessage(Connection& connection, FrameTag tag, size_t headerBytes, Bytes body);
  [[nodiscard]] bool onFragment(uint32_t part, Bytes frame);
  MutableBytes destinationOf(const wire::ChunkHead& head, size_t offset) const;
  [[nodiscard]] bool onChunk(const wire::ChunkHead& head, size_t offset, Bytes piece);
  [[nodiscard]] bool onParts(Bytes frame);
  [[nodiscard]] bool onKeys(Bytes frame);
  void onWithdraw(uint64_t message, const Status& cause);

  /// Ends the payload receives that depend on the peer.
  void close(const Error& error);
  /// Ends those of a message whose delivery threw, since they may point into its frame.
  [[gnu::cold, gnu::noinline]] void abortArriving(const Error& error);

  /// Whether any payload receive is on its way to a destination.
  bool receiving() const { return receiving_ > 0; }
  size_t openReceives() const { return receives_.size(); }
  /// Of payloads and attachments: those that came unasked, and those that were fetched or borrowed.
  uint64_t eagerBytes() const { return eagerBytes_; }
  uint64_t rendezvousBytes() const { return rendezvousBytes_; }

 private:
  friend class Arrival;
  friend class PayloadReceive;
  using Key = std::pair<uint64_t, uint32_t>;
  /// An ack that waits for the payload receives of its message.
  struct DeferredAck {
    bool allOrNothing = false;
    bool holdSent = false;
    Status outcome{};
  };

  [[gnu::noinline]] void abandonAssembly();
  [[gnu::noinline]] bool onExtended(Connection& connection, FrameTag tag, size_t headerBytes, Bytes body);
  bool readExtent(Arrival& arrival, Bytes rest, size_t& rtsCount);
  std::unique_ptr<PayloadReceive> readRts(ByteReader& reader, uint32_t part);
  std::unique_ptr<PayloadReceive> makeReceive(uint32_t part, uint64_t sizeBytes);
  /// Null if the link cannot read.
  std::unique_ptr<PayloadReceive> makeOffered(uint32_t part, uint64_t sizeWord, bool readable);
  std::unique_ptr<PayloadReceive> makeEagerPayload(const Arrival& arrival);
  inline bool deliver(Arrival& arrival, uint32_t credit, uint64_t largestBytes);
  [[gnu::noinline]] uint32_t finishReceives(Arrival& arrival, uint32_t credit);
  template <class Visit>
  void forEachReceive(uint64_t first, uint64_t last, Visit visit);
  PayloadReceive* find(uint64_t message, uint32_t part) const;

  uint64_t arriving() const { return writer_.receipts().acked() + 1; }
  uint64_t otherMessages() const { return writer_.receipts().acked() - messagesWithOffers_; }
  void repay(uint64_t units);
  void countPulls(int change);
  void forget(PayloadReceive& incoming);
  bool hasReceives(uint64_t message) const;

  LinkWriter& writer_;
  ConnectionControl& control_;
  Counted& owner_;
  const Handlers& handlers_;
  const uint64_t maxBulkBytes_;
  ChunkWindow window_;
  uint64_t messagesWithOffers_ = 0;
  std::vector<uint64_t> announced_;          // By the Parts frames of the next message.
  std::map<Key, PayloadReceive*> receives_;  // Those that have not ended.
  std::map<uint64_t, DeferredAck> deferred_;
  bool assembling_ = false;  // Fragments of the last message may be due.
  size_t receiving_ = 0;
  int pulls_ = 0;
  uint64_t eagerBytes_ = 0;
  uint64_t rendezvousBytes_ = 0;
};

}  // namespace errand::detail
