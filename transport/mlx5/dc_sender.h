#pragma once

#include <errand/transport/mlx5/dc_initiator.h>

namespace errand::detail::mlx5 {

/// Starts every DC packet that has no tag header, since a target's CQEs do not say who sent.
struct DcHeader {
  /// The token that the receiver gave this connection: a place in its table, and a random number.
  uint32_t secret;
  uint16_t index;
  /// Counts the connection's packets, of which far fewer than 2^15 can be under way.
  uint16_t sequence;
};
static_assert(sizeof(DcHeader) == 8);

/// Gets one send queue's work onto initiators, in order. It waits in two stages: in the pool for an
/// initiator, and at that initiator for room. It keeps an initiator until all that it put there has ended,
/// since order holds only within one.
class DcSender final : Sender, Contender {
 public:
  DcSender(DirectPath& path, Initiators& all, InitiatorPool& pool, SendQueue& sendQueue);
  ~DcSender() { halt(); }

  /// `first` is the header of the first packet.
  void connect(const mlx5_wqe_av& address, DcHeader first);
  /// As for a QueuePair, but `halt` has reported all work when it returns.
  uint64_t post(uint64_t begin, uint64_t end);
  void halt();

 private:
  /// What one peer may post while others wait for room on the same initiator.
  static constexpr uint32_t kTurnWqes = 8;

  struct Returned {
    uint64_t number;
    WqeCopy wqe;
  };

  Turn takeTurn() override;
  void onDelivered(uint64_t number) override;
  void onReturned(uint64_t number, const WqeCopy& wqe) override;
  void onBlamed(const Error& error) override { sendQueue_.fail(error); }

  bool shares() const { return policy_ == Mlx5DcPolicy::Random; }
  bool stopped() const { return halted_ || !sendQueue_.status(); }
  bool hasWork() const { return !stopped() && (!returned_.empty() || sendQueue_.unposted() > 0); }
  bool borrow();
  bool mustDrain(uint64_t next) const;
  uint64_t write(uint64_t begin, uint64_t end, uint32_t most);
  void resend();
  void onDrained();
  Bytes address() const { return bytesOf(address_).first(addressBytes_); }

  Counters& counters_;
  Initiators& all_;
  InitiatorPool& pool_;
  SendQueue& sendQueue_;
  const Mlx5DcPolicy policy_;
  const uint64_t quota_;
  mlx5_wqe_av address_{};
  size_t addressBytes_ = 0;
  DcHeader header_{};

  Initiator* initiator_ = nullptr;
  uint64_t next_ = 0;               // The send queue's first work that has not been taken.
  uint32_t outstanding_ = 0;        // WQEs on the initiator.
  uint64_t sinceBorrowing_ = 0;     // WQEs posted.
  std::vector<Returned> returned_;  // To be sent again, from the back.
  bool inTurn_ = false;
  bool halted_ = false;
};

}  // namespace errand::detail::mlx5
