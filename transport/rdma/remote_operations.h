#pragma once

#include <errand/transport/rdma/send_queue.h>

#include <deque>

namespace errand::detail {

/// One link's reads, writes and atomics. It cuts them into work that the device takes, and chooses for each
/// piece between a cached registration, one of its own, and a copy through the pool.
class RemoteOperations : Immovable {
 public:
  struct Operation {
    Work::Kind kind;
    RegionKey key;
    uint64_t offset;
    /// This side's memory, which is only read for a write.
    MutableBytes bytes;
    Completion* completion;
    AtomicUpdate update{};
    /// What `bytes` lie in, unless that is host memory.
    DeviceKind* device = nullptr;
    /// Orders a link's reads across its rails. Other operations have 0.
    uint64_t ticket = 0;
  };
  static constexpr uint64_t kNoTicket = UINT64_MAX;

  explicit RemoteOperations(Loop& loop) : loop_(loop) {}
  void open(uint32_t maxMessageBytes, uint16_t atomics);

  void add(const Operation& operation) { waiting_.push_back({operation, check(operation), takeFence()}); }
  /// It ends with that error, in its turn.
  void refuse(const Operation& operation, const Error& error) {
    waiting_.push_back({operation, error, false});
  }
  void fence() { fenceDue_ = true; }
  /// Pushes as much onto the send queue as it has room for.
  void issue(SendQueue& sendQueue) {
    if (!waiting_.empty()) issueWaiting(sendQueue);
  }

  /// Has `completion` told when all that is on the send queue now has ended.
  void expect(const SendQueue& sendQueue, Completion& completion) {
    finishing_.push_back({&completion, sendQueue.pushed()});
  }
  /// Whether the oldest operation has ended. The send queue may be null after `failAll`.
  bool hasFinished(const SendQueue* sendQueue) const {
    return !finishing_.empty() &&
           (finishing_.front().end == 0 || finishing_.front().end <= sendQueue->retired());
  }
  /// Tells it so, unless its ticket is later than `limit`.
  bool finishOne(SendQueue* sendQueue, uint64_t limit = kNoTicket);
  uint64_t oldestTicket() const;
  /// The send queue has gone, and all operations end with this.
  void failAll(const Error& error);
  /// Forgets the operations of one completion, or with null all.
  void forget(const Completion* completion);

  void notePinFailure(const Error& error);
  /// The last such failure, or empty.
  const std::string& pinFailure() const { return pinFailure_; }

 private:
  struct Waiting : Operation {
    Status status;
    bool fenced;
    bool copies = false;
    // Of its own last piece. One that fails must not wait for others' work, which may be unsignalled.
    uint64_t end = 0;
  };
  struct Finishing {
    Completion* completion;
    uint64_t end;
    Status status{};
    uint64_t ticket = 0;
  };

  bool takeFence() { return std::exchange(fenceDue_, false); }
  Status check(const Operation& operation) const;
  void issueWaiting(SendQueue& sendQueue);
  bool issuePiece(SendQueue& sendQueue, Waiting& operation, KernelAllowance& allowance);
  Pinned pin(const SendQueue& sendQueue, Waiting& operation, Bytes piece, KernelAllowance& allowance);
  void count(const Waiting& operation, size_t sizeBytes);

  Loop& loop_;
  uint32_t maxPieceBytes_ = 0;
  uint16_t atomics_ = 0;
  bool fenceDue_ = false;
  bool fenceNextWork_ = false;
  std::deque<Waiting> waiting_;
  std::deque<Finishing> finishing_;
  std::string pinFailure_;
};

}  // namespace errand::detail
