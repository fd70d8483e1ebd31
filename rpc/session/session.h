#pragma once

#include <errand/protocols/connection/connection.h>
#include <errand/rpc/session/channel_ids.h>
#include <errand/rpc/session/holds.h>
#include <errand/rpc/session/peer_dial.h>
#include <errand/rpc/session/replies.h>
#include <errand/rpc/session/session_carrier.h>
#include <errand/rpc/session/session_server.h>

#include <optional>
#include <string>
#include <unordered_map>

namespace errand::detail {

class Peers;

inline constexpr std::string_view kMemberTransport = "thread";

/// Calls in both directions on one connection. It lives until that closes, and while its incoming calls run.
class Session final : public Caller, public Listed<Session>, Connection::Observer {
 public:
  Session(Peers& peers, Connection& connection, std::string key, std::optional<Address> dialled);

  static Session& of(const Connection& connection) { return static_cast<Session&>(*connection.observer()); }

  Peers& peers() const { return peers_; }
  Connection& connection() const { return *connection_; }
  const std::string& name() const override { return connection_->peerName(); }
  std::shared_ptr<const PeerIdentity> identity() override { return connection_->lastingIdentity(); }
  /// What it is filed under, if this node dialled it.
  const std::string& key() const { return key_; }
  const std::optional<Address>& dialledAddress() const { return dialled_; }
  /// Counted from 1. No other session of this node has had it.
  uint64_t number() const { return number_; }
  /// Whether its peer is another node of this one's group.
  bool isToMember() const { return connection_->transport() == kMemberTransport; }
  bool peerIsOnThisHost() const;
  /// Whether it is open, to an address that another host could have dialled too.
  bool isOpenToOutside() const;
  ConnectionInfo info() const;
  /// Whether closing it would lose nothing.
  bool unused() const;
  /// Nobody expects to need it again. Those who still use it may finish first.
  void closeWhenUnused();
  /// Something has stopped using it.
  void onLessUsed() {
    if (unwanted_) closeWhenUnused();
  }

  /// Has the peer say how healthy it is, now and at each change. The channels hear of it.
  void watchHealth();
  /// Nothing until the peer has answered.
  std::optional<Health> peerHealth() const { return peerHealth_; }
  /// Tells the peer of a change in this node's health, if it watches that.
  void tellHealth();

  SessionCarrier& carrier() { return carrier_; }
  ChannelIds& channelIds() { return channelIds_; }
  SessionServer& server() { return server_; }
  Replies& replies() { return replies_; }
  Holds& holds() { return holds_; }

  /// Only while it opens.
  void await(SessionWaiter& waiter) { waiters_.pushBack(waiter); }
  void attach(NativeChannel& channel) { channels_.pushBack(channel); }
  const List<NativeChannel, Session>& channels() const { return channels_; }

  void onNotification(const Arrival& arrival);
  /// Sends a small message that has no answer, in order with the calls.
  [[gnu::noinline]] void notify(uint16_t handler, Bytes header, Bytes payload = {});

  /// A peer that this node dialled has not been let in: it may call only the actors that it has been sent.
  void onSending(const ActorCell& cell);
  Status checkMayCall(const Responder::ActorAddress& address) const;

 private:
  ~Session() override;

  void onOpen() override;
  void onClosed(const Error& error) override;
  bool onRefused(const Error& error, uint64_t message, uint32_t label) override {
    return carrier_.onRefused(error, message, label);
  }
  void onSuperseded() override;
  bool awaitsPeer() const override { return carrier_.callsInFlight() > 0; }

  bool applyNotification(const Arrival& arrival);
  void closeIfUnused();

  Peers& peers_;
  const Rc<Connection> connection_;
  Holds holds_{*this};
  SessionCarrier carrier_{*this, *connection_};
  ChannelIds channelIds_{*this};
  SessionServer server_{*this};
  Replies replies_{*this, *connection_};
  List<NativeChannel, Session> channels_;
  List<SessionWaiter> waiters_;
  std::unordered_map<uint32_t, uint64_t> sentActors_;  // The token for each number.
  const std::string key_;
  const std::optional<Address> dialled_;
  const uint64_t number_;
  bool wasOpen_;
  bool unwanted_ = false;
  bool watchesHealth_ = false;
  std::optional<Health> peerHealth_;
  std::optional<Health> toldHealth_;  // Once the peer watches.
  Calling<Timer, Session, &Session::closeIfUnused> closeTimer_{*this};
};

}  // namespace errand::detail
