#pragma once

#include <errand/protocols/messaging/posted_receive.h>
#include <errand/protocols/messaging/tag_matcher.h>

namespace errand::detail {

/// What a worker's unexpected messages add up to.
struct UnexpectedTotals {
  uint64_t messages = 0;
  uint64_t bytes = 0;
  bool overflowed = false;  ///< That has been logged, and they have not drained since.
};

/// A message that outlasts its frame: no receive was posted, or its handler moved it out. Within
/// `maxKeptBytes` it gives its link credit back, so that other messages flow past it. Beyond that it holds
/// the credit, which slows the sender and loses nothing.
class UnexpectedMessage final : public UnexpectedTag,
                                public Listed<UnexpectedMessage>,
                                PayloadReceive::Listener {
 public:
  /// Where it waits for somebody to ask for it.
  class Queue {
   public:
    /// The sender has withdrawn it or gone. Unlink and destroy it.
    virtual void discard(UnexpectedMessage& unexpected) = 0;

   protected:
    ~Queue() = default;
  };
  struct Destroy {
    void operator()(UnexpectedMessage* unexpected) const;
  };
  using Owner = std::unique_ptr<UnexpectedMessage, Destroy>;

  /// Copies `header`, which is all that it keeps if there is no `arrival`. `peer` must outlast the result.
  static Owner make(Peer& peer, Arrival* arrival, Bytes header);
  UnexpectedMessage(Peer& peer, Arrival* arrival, Bytes header);
  ~UnexpectedMessage();

  Peer& peer() const { return peer_; }
  Bytes header() const { return {bytes_.data(), headerBytes_}; }
  uint64_t size() const { return sizeBytes_; }
  /// Null once it has left the queue.
  void setQueue(Queue* queue) { queue_ = queue; }

  /// One of these, once. The payload's bytes, if it has them, last as long as this object.
  Payload take();
  void refuse(const Error& why);

 private:
  void onReceiveEnded(const Status& status) override;
  Bytes hold(Arrival& arrival);
  void settle();

  Peer& peer_;
  uint64_t number_ = 0;
  uint64_t sizeBytes_ = 0;
  const size_t headerBytes_;
  uint64_t chargedBytes_ = 0;
  bool settled_ = true;
  Queue* queue_ = nullptr;
  Block bytes_;  // The header, and the payload if there is no payload receive.
  std::unique_ptr<PayloadReceive> incoming_;
};

}  // namespace errand::detail
