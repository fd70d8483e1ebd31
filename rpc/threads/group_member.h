#pragma once

#include <errand/rpc/core/node_core.h>
#include <errand/rpc/threads/cross_thread_queue.h>
#include <errand/transport/local/thread_link.h>

namespace errand::detail {

class GroupCredentials;

/// What the members of a group know of one of their number. It is filled in before any of them runs.
struct Seat {
  PeerFacts facts;
  std::shared_ptr<CrossThreadQueue> queue;
  GroupCredentials* credentials = nullptr;  ///< The same for all.
  /// Sockets that have been dealt to it and that it has not yet taken.
  std::atomic<size_t> arriving{0};
};

/// The credentials that the members of a group share. All of it is safe from any thread.
class GroupCredentials : Immovable {
 public:
  struct Version {
    uint64_t number = 0;
    Credentials credentials;
    /// Null in the first, which each member loads for itself.
    std::shared_ptr<Tls> loaded;
  };

  /// Before any member runs.
  void start(const Credentials& first) { current_.credentials = first; }
  Version current() const;
  uint64_t number() const { return number_.load(std::memory_order_acquire); }
  /// Loads them, and tells each of `seats`. Null loads the current ones again.
  Status replace(const Credentials* credentials, std::span<const Seat> seats);

 private:
  std::mutex replacing_;  // Held while files are read, which a member that only looks must not wait for.
  mutable std::mutex mutex_;
  Version current_;
  std::atomic<uint64_t> number_{0};
};

/// One node's side of a group: its links to the other members and, for the first, the listener.
class GroupMember final : public GroupPlace {
 public:
  /// Takes the seat at `index`. The seats outlive the node.
  GroupMember(NodeCore& node, std::span<Seat> seats, size_t index);

  NodeCore& node() const { return node_; }
  size_t index() const { return index_; }
  std::span<Seat> seats() const { return seats_; }
  std::optional<size_t> indexOf(uint64_t incarnation) const override;

  /// For the whole group.
  Result<Address> listen(std::string_view address);
  void stopListening() override { acceptor_.reset(); }
  Result<Rc<Connection>> connect(size_t member) override;

  /// For the whole group. This member has them when it returns.
  Status setCredentials(const Credentials& credentials);
  /// Takes the group's, if they are newer than this member's.
  void updateCredentials();

 private:
  void deal(Fd socket, uint64_t route);
  Result<Rc<Connection>> open(std::unique_ptr<ThreadPort> port, size_t member, bool dialled);

  NodeCore& node_;
  const std::span<Seat> seats_;
  const size_t index_;
  std::unique_ptr<Acceptor> acceptor_;
  size_t dealt_ = 0;
  uint64_t credentialsNumber_ = 0;
};

/// Null unless the node is in a group.
inline GroupMember* groupMemberOf(NodeCore& node) { return static_cast<GroupMember*>(node.peers().group()); }

}  // namespace errand::detail
