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
  };

  explicit RemoteOperations(DeviceContext& context) : context_(context) {}
  void open(uint32_t maxMessageBytes, uint16_t atomics);

  void add(const Operation& operation) { waiting_.push_back({operation, check(operation), takeFence()}); }
  void fence() { fenceDue_ = true; }
  /// Pushes as much onto the send queue as it has room for.
  void issue(SendQueue& sendQueue);

  /// Has `completion` told when all that is on the send queue now has ended.
  void expect(const SendQueue& sendQueue, Completion& completion) {
    finishing_.push_back({&completion, sendQueue.pushed()});
  }
  /// Tells the oldest operation of its end, if that has come.
  bool finishOne(SendQueue& sendQueue);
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
  };
  struct Finishing {
    Completion* completion;
    uint64_t end;
    Status status{};
  };

  bool takeFence() { return std::exchange(fenceDue_, false); }
  Status check(const Operation& operation) const;
  bool issuePiece(SendQueue& sendQueue, Waiting& operation);
  std::shared_ptr<Region> regionFor(const SendQueue& sendQueue, Waiting& operation, Bytes piece);
  void count(const Waiting& operation, size_t sizeBytes);

  DeviceContext& context_;
  uint32_t maxPieceBytes_ = 0;
  uint16_t atomics_ = 0;
  bool fenceDue_ = false;
  bool fenceNextWork_ = false;
  std::deque<Waiting> waiting_;
  std::deque<Finishing> finishing_;
  std::string pinFailure_;
};

}  // namespace errand::detail
