#pragma once

#include <errand/rpc/server/responder.h>
#include <errand/rpc/stock/capability.h>
#include <errand/rpc/stock/payload.h>

#include <functional>
#include <map>

namespace errand::detail::stock {

class Callee;

/// Something that the peer has aimed at a capability, and that waits while that is a promise.
class Waiting : public Listed<Waiting> {
 public:
  /// It must now wait, for an answer or a callee that it keeps alive.
  virtual void onParked(Counted& awaited) = 0;
  /// Once, in the order of arrival. The callee is no promise.
  virtual void deliver(const Result<Callee*>& callee) = 0;

  /// Within the results of the answer that it waits for.
  FieldPath path;

 protected:
  ~Waiting() = default;
};

/// Calls back once all that the peer had sent to a capability before it has started, or has been passed on.
/// It takes a place in the mailbox, where calls from other sources could otherwise overtake those.
class Barrier final : public Waiting, MailboxEntry {
 public:
  using Callback = std::function<void(const Result<Callee*>&)>;
  /// It must be delivered, and then destroys itself.
  static Barrier& make(Connection& connection, Callback callback);

  void onParked(Counted& awaited) override { awaited_ = Rc(&awaited); }
  void deliver(const Result<Callee*>& callee) override;

 private:
  Barrier(Connection& connection, Callback callback);
  ~Barrier();

  std::string_view name() const override { return "an embargo"; }
  void start() override;
  void interrupt(const Error&) override { start(); }
  void finish(const Result<Callee*>& callee);

  const Rc<Connection> connection_;
  const Callback callback_;
  Rc<Counted> awaited_;
  Rc<Callee> callee_;
  Rc<CallQueue> queue_;
};

/// A capability as one stock peer calls it: an actor of this node, or anything else through a proxy.
class Callee final : public Responder, Job {
 public:
  /// What tells callees apart in the connection's table. Null keeps one out of it.
  using Key = const void*;

  /// `ref` has been shortened.
  Callee(Connection& connection, AnyRef ref, Key key);
  /// The bootstrap capability, which follows whatever is published under that name.
  Callee(Connection& connection, std::string name);

  AnyRef reference();
  /// Null unless it is a capability of this same peer.
  Import* reflected() const { return reflected_.get(); }
  bool isPromise() const { return promise_; }
  /// Whether a call from this node could overtake one that the peer has made.
  bool hasUnstartedCalls() const;

  /// Parks it or delivers it.
  void accept(Waiting& waiting);
  void failWaiting(const Error& why);
  /// Gives a call that has been admitted. `refusal` is for one that was refused while it was parked.
  Result<IncomingCall*> admit(uint32_t id, uint64_t interfaceId, uint16_t method, Payload& params,
                              const Status& refusal);
  void reply(IncomingCall& call, Bytes small) override;

  /// While it is in the export table.
  std::optional<uint32_t> exportId;

 private:
  ~Callee() override;

  Connection& connection() const;
  void findActor();
  Error refuseUnknown(uint64_t interfaceId, uint16_t method, const Error& why);
  void reviewUnknown(ActorCell& cell);
  /// Its promise has settled.
  void run() override;

  AnyRef ref_;
  Key key_ = nullptr;
  Rc<Import> reflected_;
  AnyRef proxy_;
  bool hasAddress_ = false;

  bool promise_ = false;
  Capability::Watcher watcher_;
  List<Waiting> waiting_;
  Rc<Callee> next_;

  // The calls of `-> stream` methods, which the protocol does not mark.
  uint64_t stream_ = 0;
  uint64_t streamed_ = 0;
  uint64_t streaming_ = 0;
  Status streamStatus_;
  // The methods that were refused while there was no object to say whether they stream.
  std::map<std::pair<uint64_t, uint16_t>, Error> unknown_;
};

}  // namespace errand::detail::stock
