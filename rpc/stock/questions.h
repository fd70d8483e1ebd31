#pragma once

#include <errand/rpc/client/carrier.h>
#include <errand/rpc/stock/cap_tables.h>

#include <memory>

namespace errand::detail::stock {

/// The calls that this node makes over one connection. Its `on` functions throw if the peer is at fault.
class Questions final : public Carrier, Immovable {
 public:
  explicit Questions(Connection& connection);
  ~Questions();

  size_t size() const { return questions_.size(); }
  /// Whether anybody here waits for one.
  bool anyWanted() const { return size() > finished_; }

  void start(Channel& channel, OutgoingCall& call) override;
  Delivery cancel(OutgoingCall& call) override;
  /// Only its Return says that a call has arrived.
  void watchDelivery(OutgoingCall&) override {}
  Rc<Channel> bindPromise(const OutgoingCall& parent, const FieldPath& path) override;
  CallWaitDetail describeWait(const OutgoingCall& call) override;

  void askForBootstrap();
  /// The protocol has no ping, but every peer answers a Bootstrap.
  void ping();

  void onReturn(rpc::Return::Reader answer, std::span<const Bytes> segments);
  void onUnimplemented(uint32_t id);
  /// The tail call whose results a question takes has ended.
  void onTailCallEnded(uint32_t id, Result<Payload> results) { conclude(id, std::move(results), true); }
  /// Nothing after `deliverableBytes` of the stream can reach the peer.
  void close(const Error& why, uint64_t deliverableBytes);

 private:
  class Filling;
  enum class State : uint8_t {
    Filling,   ///< Its bulk fields are being read. The peer knows nothing of it.
    Watching,  ///< It is a monitor, of which the peer never knows.
    Asked,
    TailCalled,  ///< The peer has passed it back, and this node's own answer is to end it.
  };
  struct Question {
    State state = State::Asked;
    /// Null for a Bootstrap, and once the call has been cancelled.
    OutgoingCall* call = nullptr;
    Rc<Capability> channel{};
    uint64_t sizeBytes = 0;
    uint64_t streamEnd = 0;
    uint32_t tailCall = 0;
    bool finished = false;
    CapTables::ExportIds exports{};
    std::vector<Rc<Capability>> promises{};
    std::unique_ptr<Filling> filling{};
  };

  Question* find(const OutgoingCall& call);
  uint32_t sendBootstrap();
  void send(uint32_t id, const Result<Payload>& params);
  void onFilled(uint32_t id);
  void sendFinish(uint32_t id, bool releaseResults, bool urgent);
  void conclude(uint32_t id, Result<Payload> results, bool viaHere);
  /// Takes it out of the table and of its channel's window.
  Question remove(uint32_t id);
  void fail(uint32_t id, const Error& why, Delivery delivery);

  Connection& connection_;
  IdTable<Question> questions_;
  size_t finished_ = 0;
  std::optional<uint32_t> ping_;
};

}  // namespace errand::detail::stock
