#pragma once

#include <errand/protocols/rma/operation.h>

namespace errand::detail::rma {

/// One endpoint's operations on the peer's regions. They start in order, each by the link or by messages.
///
/// They start from a job, after the turn's input has been read. A recall that came while the worker was busy
/// is therefore seen before the key is used again.
class Initiator final : public Counted, Job {
 public:
  explicit Initiator(Peer& peer) : peer_(&peer) {}

  Peer& peer() const { return *peer_; }
  Connection& connection() const { return peer_->connection(); }
  size_t openOperations() const { return openOperations_; }
  size_t grants() const { return grants_.size(); }

  Status checkRoom() const;
  void enqueue(RemoteOperation& operation);
  void fence() { fencedId_ = lastId_; }
  Future<> flush();
  void schedule();
  void close(const Error& error);

  void onReply(Arrival& arrival);
  void onRecall(const Name& region);

  // From operations.
  void onGranted(const Name& region, const Terms& terms, Bytes furtherKeys);
  void onAbandoned(RemoteOperation& operation) { requests_.emplace(operation.request().id, &operation); }
  void onEnded(RemoteOperation& operation);

 private:
  class Flush;
  struct HeldGrant {
    enum class State : uint8_t { Asked, Held, Recalled };
    State state = State::Asked;
    /// Their size is that of all the keys together.
    Terms terms = {};
    std::vector<RemoteRegion> keys = {};
    size_t users = 0;
  };
  struct ByName {
    bool operator()(const Name& one, const Name& other) const {
      return std::tie(one.id, one.secret) < std::tie(other.id, other.secret);
    }
  };
  using Grants = std::map<Name, HeldGrant, ByName>;

  void run() override;
  void open(RemoteOperation& operation);
  bool tryStart(RemoteOperation& operation);
  Status checkSize(const RemoteOperation& operation) const;
  void askForGrant(const Name& region);
  void sendRequest(RemoteOperation& operation);
  void releaseIfUnused(Grants::iterator grant);
  bool endedUpTo(uint64_t id) const;

  const Rc<Peer> peer_;
  uint64_t lastId_ = 0;
  uint64_t fencedId_ = 0;
  uint64_t fencedInLinkId_ = 0;
  size_t openOperations_ = 0;
  // Each in order of id. Requests for grants are in neither.
  List<RemoteOperation> queued_;
  List<RemoteOperation> started_;
  std::map<uint64_t, RemoteOperation*> requests_;  // Those that went as messages.
  List<Flush> flushes_;
  Grants grants_;
};

}  // namespace errand::detail::rma
