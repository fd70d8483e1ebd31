#pragma once

#include <errand/protocols/connection/connection.h>
#include <errand/rpc/client/call_table.h>
#include <errand/rpc/client/channel.h>
#include <errand/rpc/server/binding.h>

namespace errand::detail {

/// Calls in both directions on one connection. It lives until that closes, and while its incoming calls run.
class Session final : public Counted, public Listed<Session>, Connection::Observer {
 public:
  Session(NodeCore& node, Connection& connection, std::string key);

  static Session* of(const Connection& connection) { return static_cast<Session*>(connection.observer()); }

  NodeCore& node() const { return *node_; }
  Connection& connection() const { return *connection_; }
  /// What it is filed under, if this node dialled it.
  const std::string& key() const { return key_; }
  bool isLocal() const { return connection_->dialled() && key_.empty(); }
  ConnectionInfo info() const;
  /// Whether closing it would lose nothing.
  bool unused() const {
    return channels_.empty() && bindings_.empty() && !connection_->inbox().openParcels();
  }

  void onMessage(Arrival& arrival);

  // For the calls that this node makes.
  CallTable& calls() { return calls_; }
  void attach(Channel& channel) { channels_.pushBack(channel); }
  const List<Channel>& channels() const { return channels_; }
  Result<uint32_t> bind(const Target& target);
  void unbind(uint32_t channel);
  /// Sends a small message that has no answer, in order with the calls.
  void notify(uint16_t handler, Bytes header, Bytes payload = {});

  // For the calls that it serves.
  Binding* binding(uint32_t channel) const {
    return channel < bindings_.size() ? bindings_[channel].get() : nullptr;
  }
  /// Counts a reply that has parts for the caller to fetch.
  Status openReply();
  void closeReply() { --openReplies_; }

 private:
  ~Session() override;
  void onOpen() override;
  void onClosed(const Error& error) override;
  bool awaitsPeer() const override { return !calls_.empty(); }

  void onReply(Arrival& arrival);
  bool onBind(const Arrival& arrival);
  void onCancelOrUnbind(const Arrival& arrival);

  const Rc<NodeCore> node_;
  const Rc<Connection> connection_;
  CallTable calls_;
  std::vector<Rc<Binding>> bindings_;
  size_t openReplies_ = 0;
  List<Channel> channels_;
  std::vector<uint32_t> vacantChannelIds_;
  uint32_t channelIdsUsed_ = 0;
  const std::string key_;
};

}  // namespace errand::detail
