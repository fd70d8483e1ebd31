#pragma once

#include <errand/protocols/connection/engine.h>
#include <errand/rpc/client/reference.h>
#include <errand/rpc/local/local_carrier.h>
#include <errand/rpc/session/dial_backoff.h>
#include <errand/rpc/session/session.h>

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>

namespace errand::detail {

/// A node's place in a group.
class GroupPlace : Immovable {
 public:
  virtual ~GroupPlace() = default;

  /// Of the member that has this incarnation, if any has.
  virtual std::optional<size_t> indexOf(uint64_t incarnation) const = 0;
  /// A connection to another member, open at once.
  virtual Result<Rc<Connection>> connect(size_t member) = 0;
  virtual void stopListening() = 0;
};

/// A node's channels and sessions: it finds the way to a target, and dials when there is none.
class Peers final : Immovable {
 public:
  Peers(Engine& engine, Directory& directory);

  CallRuntime& node() const { return directory_.node(); }
  Directory& directory() const { return directory_; }
  MemoryBudget& budget() { return budget_; }
  DialBackoff& backoff() { return backoff_; }
  const ChannelTable& channels() const { return channels_; }
  const List<Session>& sessions() const { return sessions_; }
  /// Null unless this node has references to its own actors, and has not shut down.
  LocalCarrier* local() const { return local_.get(); }

  Rc<Channel> channelTo(Target target);
  /// For a target that is not this node.
  Rc<NativeChannel> remoteChannelTo(Target target);
  /// With `holding`, it keeps an owned actor of this node alive.
  Rc<Reference> referenceTo(Target target, bool holding = false);

  void setDialFilter(std::function<bool(std::string_view)> allow) { dialFilter_ = std::move(allow); }
  /// For an address that came in a message. One that the filter allows no longer counts as foreign.
  Status applyDialFilter(Address& address) const;
  /// These dial if need be. An incarnation of 0 takes whatever node is there. Null means that it is too soon
  /// after a failure, and `last` says by how much.
  Result<Session*> sessionTo(const Address& address, uint64_t incarnation, DialBackoff::Record& last);
  Result<Session*> sessionToMember(uint64_t incarnation);

  void join(std::unique_ptr<GroupPlace> place) { group_ = std::move(place); }
  /// Null unless the node is in a group.
  GroupPlace* group() const { return group_.get(); }
  bool isMember(uint64_t incarnation) const { return group_ && group_->indexOf(incarnation); }

  /// From now on no connection is made, and no call within the node. Those of the latter that are under way
  /// fail.
  void close(const Error& why);
  /// Lets go of all that may hold the node.
  void release();

  // From sessions.
  uint64_t nextSessionNumber() { return ++sessionsMade_; }
  void forget(Session& session);
  /// Later calls to its address make another connection.
  void stopReusing(const Session& session);

 private:
  struct CallHandler final : MessageHandler {
    void onMessage(Arrival& arrival) override;
    void onTurnedAway(Arrival& arrival, const Error& why) override;
  };
  struct ReplyHandler final : MessageHandler {
    void onMessage(Arrival& arrival) override;
  };
  struct NotificationHandler final : MessageHandler {
    void onMessage(Arrival& arrival) override;
  };

  Session& addSession(Connection& connection, std::string key, std::optional<Address> dialled = std::nullopt);
  void closeAnUnusedSession();

  CallHandler callHandler_;
  ReplyHandler replyHandler_;
  NotificationHandler notificationHandler_;
  Engine& engine_;
  Directory& directory_;
  MemoryBudget budget_;
  DialBackoff backoff_;
  ChannelTable channels_;
  std::unordered_map<std::string, Session*> dialled_;
  List<Session> sessions_;
  uint64_t sessionsMade_ = 0;
  Rc<LocalCarrier> local_;
  std::unique_ptr<GroupPlace> group_;
  std::function<bool(std::string_view)> dialFilter_;
  Status open_;
};

}  // namespace errand::detail
