#pragma once

#include <errand/protocols/base/credit.h>
#include <errand/protocols/base/cursor.h>
#include <errand/protocols/base/trace.h>

namespace errand::detail {

/// The one way from a connection into its link. Control frames that find no room wait here, and nothing
/// passes them: that is what keeps a refusal ahead of the ack that covers it.
class LinkWriter : Immovable {
 public:
  LinkWriter(Loop& loop, const std::string& peerName)
      : loop_(loop), trace_(loop, peerName), receipts_(loop.options().creditBytes) {}

  void open(Link& link);
  void close();

  Loop& loop() const { return loop_; }
  /// Only while open.
  Link& link() const { return *link_; }
  bool isOpen() const { return link_ != nullptr; }
  bool blocked() const { return blocked_; }
  const FrameTrace& trace() const { return trace_; }
  Receipts& receipts() { return receipts_; }
  const Receipts& receipts() const { return receipts_; }

  void expectFrame() const {
    if (!blocked_) [[likely]]
      link_->expectFrame();
  }
  std::byte* claim(size_t sizeBytes) {
    if (blocked_) [[unlikely]]
      return nullptr;
    if (sizeBytes < link_->knownRoom().size()) [[likely]]
      return link_->knownRoom().data();
    std::byte* room = link_->claim(sizeBytes);
    blocked_ = room == nullptr;
    return room;
  }
  /// `frame` is the room that was claimed.
  void commit(FrameTag tag, Bytes frame) {
    ++loop_.counters().framesSent;
    trace_.sent(tag, frame, frame.size());
    link_->commit(tag, frame.size());
  }
  Link::Outcome sendZcopy(FrameTag tag, Bytes head, Bytes body, Completion& completion);

  /// These never fail, and do nothing once closed.
  void sendControl(wire::Kind kind, Bytes frame);
  [[gnu::noinline]] void sendNotice(wire::Kind kind, uint64_t message, uint32_t part = 0,
                                    const Status& status = {});
  void ping();
  /// Of all the control frames that have had to wait: the bytes that have left since, and those in all.
  uint64_t dequeuedBytes() const { return dequeuedBytes_; }
  uint64_t enqueuedBytes() const { return dequeuedBytes_ + queue_.size(); }

  /// Sends an Ack at the end of the turn, unless a message has carried the receipts by then.
  void sendReceiptsIfUrgent() {
    if (receipts_.urgent()) loop_.atTurnEnd(ackJob_);
  }

  /// The link has room again. False if the control frames took it all.
  bool resume();

 private:
  struct Queued {
    uint32_t sizeBytes;
    FrameTag tag;
  };
  bool trySend(FrameTag tag, Bytes frame);
  void sendAck();

  Loop& loop_;
  const FrameTrace trace_;
  Link* link_ = nullptr;
  bool blocked_ = true;
  bool pingOwed_ = false;
  Receipts receipts_;
  // Bounded by the peer's credit, which cannot return while anything waits here.
  ByteVector queue_;
  uint64_t dequeuedBytes_ = 0;
  Calling<Job, LinkWriter, &LinkWriter::sendAck> ackJob_{*this};
};

/// The Status that a Notice and its text stand for.
Status statusOf(const wire::Notice& notice, Bytes text);

}  // namespace errand::detail
