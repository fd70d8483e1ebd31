#pragma once

#include <errand/protocols/connection/connection.h>
#include <errand/rpc/client/call_table.h>
#include <errand/rpc/client/channel.h>
#include <errand/rpc/references/holds.h>
#include <errand/rpc/references/table.h>
#include <errand/rpc/server/binding.h>
#include <errand/rpc/server/stream_table.h>

#include <unordered_map>

namespace errand::detail {

inline constexpr std::string_view kMemberTransport = "thread";

/// Calls in both directions on one connection. It lives until that closes, and while its incoming calls run.
class Session final : public Counted, public Listed<Session>, Connection::Observer {
 public:
  Session(NodeCore& node, Connection& connection, std::string key, std::optional<Address> dialled);

  static Session& of(const Connection& connection) { return static_cast<Session&>(*connection.observer()); }

  NodeCore& node() const { return *node_; }
  Connection& connection() const { return *connection_; }
  /// What it is filed under, if this node dialled it.
  const std::string& key() const { return key_; }
  const std::optional<Address>& dialledAddress() const { return dialled_; }
  /// Counted from 1. No other session of this node has had it.
  uint64_t number() const { return number_; }
  /// Whether its peer is this node, or another of its group.
  bool isLocal() const {
    return (connection_->dialled() && key_.empty()) || connection_->transport() == kMemberTransport;
  }
  bool peerIsOnThisHost() const;
  /// Whether it is open, to an address that another host could have dialled too.
  bool isOpenToOutside() const;
  ConnectionInfo info() const;
  /// Whether closing it would lose nothing.
  bool unused() const;
  Holds& holds() { return holds_; }

  void onMessage(Arrival& arrival);

  // For the calls that this node makes.
  CallTable& calls() { return calls_; }
  void attach(Channel& channel) { channels_.pushBack(channel); }
  const List<Channel>& channels() const { return channels_; }
  [[gnu::noinline]] Result<uint32_t> bind(const Target& target);
  Result<uint32_t> bindPromise(wire::CallName parent, Bytes path);
  void unbind(uint32_t channel);
  /// Sends a small message that has no answer, in order with the calls.
  [[gnu::noinline]] void notify(uint16_t handler, Bytes header, Bytes payload = {});

  // For the calls that it serves.
  Binding* binding(uint32_t channel) const {
    return channel < bindings_.size() ? bindings_[channel].get() : nullptr;
  }
  /// Some are null.
  const std::vector<Rc<Binding>>& bindings() const { return bindings_; }
  /// A peer that this node dialled has not been let in: it may call only the actors that it has been sent.
  [[gnu::noinline]] void onSending(const ReferenceTable& references);
  Status checkMayCall(const Binding& binding) const;
  StreamTable& streams() { return streams_; }
  /// Calls that have been admitted, and wait for a promise before they can enter a mailbox.
  Window& promisedCalls() { return promisedCalls_; }
  /// Calls whose replies wait for the link.
  Window& unsentReplies() { return unsentReplies_; }
  /// What has been fetched, or is being, for one-way calls that have not ended.
  uint64_t& oneWayBulkBytes() { return oneWayBulkBytes_; }
  /// A reply is open while it has parts for the caller to fetch, or references for it to take.
  [[gnu::noinline]] Status checkRoomForReply() const;
  void countLargeReplies(int change) { largeReplies_ += change; }
  [[gnu::noinline]] void keepUntilFinished(IncomingCall& call);

 private:
  ~Session() override;
  void onOpen() override;
  void onClosed(const Error& error) override;
  void onSuperseded() override;
  bool awaitsPeer() const override { return !calls_.empty(); }

  [[gnu::noinline]] void onCall(Arrival& arrival);
  [[gnu::noinline]] void onReply(Arrival& arrival);
  [[gnu::noinline]] void onNotification(const Arrival& arrival);
  bool applyNotification(const Arrival& arrival);
  bool addBinding(uint32_t channel, const Rc<Binding>& binding);
  bool onBindPromise(const wire::PromiseName& name, Bytes path);
  IncomingCall* findCall(const wire::CallName& name) const;
  Result<uint32_t> takeChannelId();

  const Rc<NodeCore> node_;
  const Rc<Connection> connection_;
  CallTable calls_;
  std::vector<Rc<Binding>> bindings_;
  size_t largeReplies_ = 0;
  std::map<uint32_t, Rc<IncomingCall>> unfinished_;
  Window promisedCalls_;
  Window unsentReplies_;
  uint64_t oneWayBulkBytes_ = 0;
  StreamTable streams_;
  Holds holds_{*this};
  std::unordered_map<uint32_t, uint64_t> sentActors_;  // The token for each number.
  List<Channel> channels_;
  std::vector<uint32_t> vacantChannelIds_;
  uint32_t channelIdsUsed_ = 0;
  const std::string key_;
  const std::optional<Address> dialled_;
  const uint64_t number_;
  bool wasOpen_;
};

}  // namespace errand::detail
