#pragma once

#include <errand/rpc/client/peer_channel.h>
#include <errand/rpc/client/reference.h>
#include <errand/rpc/server/directory.h>
#include <errand/rpc/stock/envelope.h>

namespace errand::detail::stock {

class Capability;
class Connection;

/// An entry of the import table. It is released to the peer when nothing here uses it.
class Import final : public Counted {
 public:
  Import(Connection& connection, uint32_t importId);

  const uint32_t id;
  uint32_t timesReceived = 0;
  bool isPromise = false;
  /// What references to it share, while there are any.
  Capability* capability = nullptr;

 private:
  ~Import() override;
  const Rc<Connection> connection_;
};

/// The channel to a capability that came over a stock connection: an import, a field of results that have not
/// arrived, or a promise of this node's own. Once a promise has resolved, it passes calls on to what it
/// stands for. While those that went by way of the peer may be on their way back, it is embargoed, and calls
/// queue.
class Capability : public PeerChannel {
 public:
  /// Runs at the end of the turn in which a promise has settled.
  struct Watcher : Listed<Watcher> {
    Job* job = nullptr;
  };

  static Rc<Capability> imported(Connection& connection, Import& import);
  /// Its calls go to that import even after it has resolved, and never queue. The protocol asks this of calls
  /// that are sent back to the peer.
  static Rc<Capability> pinned(Connection& connection, Import& import);
  static Rc<Capability> pipelined(Connection& connection, uint32_t question, FieldPath path);
  /// Its calls wait here until it is resolved.
  static Rc<Capability> promised(Connection& connection);

  /// Null if it is some other kind of reference.
  static Capability* of(const AnyRef& ref);
  /// Looks through the promises that have settled and through proxies.
  static AnyRef shorten(AnyRef ref, Directory& directory);

  AnyRef reference();
  /// Null unless its calls go straight to an import of that connection.
  Import* importOn(const Connection& connection) const;
  const FieldPath& fieldPath() const { return path_; }
  bool settled() const { return !promise_ && !embargoed_; }
  bool isPinned() const { return pinned_; }
  const Status& broken() const { return broken_; }
  void watch(Watcher& watcher) { watchers_.pushBack(watcher); }

  /// `viaHere` says that its calls have come back through this node, whatever it turns out to be. The same
  /// then holds for any promise that resolves to this one.
  void resolve(const Result<AnyRef>& resolution, bool viaHere = false);
  /// An error breaks it, since the calls that came before may be lost.
  void liftEmbargo(const Status& status);

  /// Takes a call that is not for the peer, or not yet, and says whether it did.
  bool divert(OutgoingCall& call);
  void writeTarget(rpc::MessageTarget::Builder target) const;
  size_t envelopeWords() const { return path_.empty() ? 0 : path_.size() + 4; }

  std::string where() const override;
  Path path() const override;
  std::optional<ConnectionInfo> connection() const override;
  Channel& standIn() override;
  Status connect() override { return {}; }
  CallWaitDetail describeWait() const override;

  bool connected() const override { return isOpen(); }
  std::optional<Health> askHealth() override { return Health::Serving; }
  uint64_t framesHeard() const override;
  void ping() override;

 protected:
  explicit Capability(Directory& directory);
  ~Capability() override;

  void attach(Connection& connection, bool windowed);
  /// Forgets its connection, and what it had resolved to.
  void detach();

  Rc<Connection> connection_;

 private:
  class Users;

  static Rc<Capability> make(Connection& connection, bool windowed);
  Status joinChain(const AnyRef& resolution);
  void settle();
  void tryOpen() override {}

  Directory& directory_;
  Rc<Import> import_;
  std::optional<uint32_t> question_;
  FieldPath path_;
  AnyRef resolution_;
  Status broken_;
  Users* users_ = nullptr;
  List<Watcher> watchers_;
  uint32_t promisesBefore_ = 0;  // The longest chain of them that leads here.
  bool promise_ = false;
  bool pinned_ = false;
  bool viaHere_ = false;
  bool called_ = false;
  bool embargoed_ = false;
  bool gated_ = false;
};

}  // namespace errand::detail::stock
