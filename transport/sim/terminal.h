#pragma once

#include <errand/transport/sim/process.h>

namespace errand::detail::sim {

/// One end of a simulated connection, of either kind. It is the kernel's or the NIC's part, so it works while
/// its process is stalled.
class Terminal : public Pollable {
 public:
  explicit Terminal(std::shared_ptr<Process> process) : process_(std::move(process)) {}
  ~Terminal() override { world().forget(number_); }

  template <class T>
  static std::shared_ptr<T> make(std::shared_ptr<Process> process) {
    auto terminal = std::make_shared<T>(std::move(process));
    terminal->number_ = terminal->world().enrol(terminal);
    return terminal;
  }
  /// The two are of one type.
  static void join(Terminal& one, Terminal& other);

  uint64_t number() const { return number_; }
  Process& process() const { return *process_; }
  World& world() const { return process_->world(); }
  bool joined() const { return static_cast<bool>(out_); }
  /// Null until it is joined.
  Host* peerHost() const { return joined() ? &out_->route->to : nullptr; }
  /// Whether it sends and receives.
  bool working() const { return !closed_ && status_ && process_->alive(); }

  /// Its user hears of it from the loop.
  void breakOff(std::string_view why);
  /// The peer is broken off when word reaches it, after `silence`.
  void breakPeerOff(std::string_view why, Duration silence = {});
  /// When the keepalive of the peer's socket would give up on this end.
  Duration peerKeepAliveTime() const;

 protected:
  /// Calls `arrive` with the peer when the packet gets there. If that no longer works, this end is broken off
  /// in turn, unless the packet is only a report.
  template <class Self, class Arrive>
  void send(Arrive arrive, bool report = false) {
    if (!working() || !joined()) return;
    world().carry(
        *out_,
        [world = &world(), self = weak_from_this(), peer = peer_, back = back_, report,
         arrive = std::move(arrive)]() mutable {
          const auto to = peer.lock();
          if (to && to->working()) return arrive(static_cast<Self&>(*to));
          if (!report) bounce(*world, *back, std::move(self));
        },
        process_->now());
  }
  void notify() { process_->notify(*this); }
  void note(std::string_view what, Bytes bytes = {}) { world().note(process_->host(), what, number_, bytes); }
  /// Whether the "no room" fault keeps it from sending. It is notified when that ends.
  bool findsNoRoom();
  /// Whether a slow host must wait before it moves more bytes. It is notified when that ends.
  bool paused(Direction direction) const;
  /// The most bytes that a stream may move now.
  size_t allowance(Direction direction) const;
  /// Pauses a slow host for as long as those bytes take.
  void charge(Direction direction, size_t sizeBytes);

  Status status_;
  bool closed_ = false;
  bool choked_ = false;

 private:
  static void bounce(World& world, Wire& back, std::weak_ptr<Pollable> sender);

  const std::shared_ptr<Process> process_;
  uint64_t number_ = 0;
  std::array<TimePoint, 2> pausedUntil_{};  // By Direction.
  std::weak_ptr<Terminal> peer_;
  std::shared_ptr<Wire> out_;
  std::shared_ptr<Wire> back_;
};

/// Another owner of an object that a shared_ptr owns.
template <class T>
std::shared_ptr<T> share(T& pollable) {
  return std::static_pointer_cast<T>(pollable.shared_from_this());
}

}  // namespace errand::detail::sim
