#pragma once

#include <errand/transport/base/arbiter.h>
#include <errand/transport/mlx5/direct_path.h>
#include <errand/transport/mlx5/queue_table.h>
#include <errand/transport/mlx5/wqe_ring.h>

namespace errand::detail::mlx5 {

class InitiatorPool;
class Initiators;

/// Whoever puts WQEs on an initiator. It hears of each once, by one of these, and may not post from them.
class Sender {
 public:
  /// In the order posted.
  virtual void onDelivered(uint64_t number) = 0;
  /// The initiator has been reset, so the WQE may or may not have taken effect. Newest first.
  virtual void onReturned(uint64_t number, const WqeCopy& wqe) = 0;
  /// Comes before those, if one of its WQEs is what failed the initiator.
  virtual void onBlamed(const Error& error) = 0;

 protected:
  ~Sender() = default;
};

/// A DC initiator: a send queue whose WQEs each name their peer. Any error stops it for all of them.
class Initiator : public Listed<Initiator> {
 public:
  Initiator(DirectPath& path, InitiatorPool& pool) : path_(path), pool_(pool) {}

  Status open();

  uint32_t number() const { return pair_->number(); }
  InitiatorPool& pool() const { return pool_; }
  /// Those who wait for room in the queue.
  Arbiter& waiting() { return waiting_; }

  /// The queue, for `sender` to add one WQE to.
  WqeRing& queueFor(Sender& sender) {
    senders_[queue_.slotOf(queue_.next())] = &sender;
    return queue_;
  }
  bool hasRoom() const { return queue_.hasRoom(); }
  /// Sends the `count` WQEs just added. The last is signalled, since its sender must learn that it is done.
  void ring(uint32_t count) {
    queue_.signalLast();
    queue_.ring(count);
  }

  void onCompletion(Cqe cqe);

  /// Recovery, in this order. Between the first two steps it still takes the completions that are waiting.
  bool mustReset() const { return mustReset_; }
  void demandReset() { mustReset_ = true; }
  void reset();
  void restart();

 private:
  Status connect();
  void deliverOldest();

  DirectPath& path_;
  InitiatorPool& pool_;
  std::unique_ptr<Qp> pair_;
  WqeRing queue_;
  std::vector<Sender*> senders_;  // By slot of the queue.
  Arbiter waiting_;
  bool failed_ = false;
  bool mustReset_ = false;
};

/// The initiators that send from one port and GID.
class InitiatorPool : Immovable {
 public:
  InitiatorPool(Initiators& all, DirectPath& path, Route route)
      : all_(all), path_(path), route_(std::move(route)) {}
  ~InitiatorPool();
  Status open();

  const Route& route() const { return route_; }
  /// Those who wait to borrow an initiator.
  Arbiter& waiting() { return waiting_; }

  /// An initiator for one peer alone, or null. It is the one used last, whose ring is likeliest to be cached.
  Initiator* borrow();
  void giveBack(Initiator& initiator) { idle_.push_back(&initiator); }
  /// An initiator to share.
  Initiator& pickAtRandom();

 private:
  Initiators& all_;
  DirectPath& path_;
  const Route route_;
  std::vector<std::unique_ptr<Initiator>> initiators_;
  std::vector<Initiator*> idle_;
  Arbiter waiting_;
};

/// All the initiators of a device: it hands them their completions, resets those that fail, and gives those
/// who wait their turns.
class Initiators : Immovable {
 public:
  explicit Initiators(DirectPath& path) : path_(path) {}

  void add(Initiator& initiator) { table_.add(initiator.number(), initiator); }
  void remove(Initiator& initiator) { table_.remove(initiator.number()); }

  /// As `DataPath::pollSends`.
  bool poll();
  /// Stops the initiator now. Its senders get back whatever it had not finished.
  void recall(Initiator& initiator);

 private:
  bool reap();
  void markDue(Initiator& initiator);
  void serve();

  DirectPath& path_;
  QueueTable<Initiator> table_;
  List<Initiator> due_;
};

}  // namespace errand::detail::mlx5
