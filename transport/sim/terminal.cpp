#include <errand/transport/sim/terminal.h>

#include <errand/transport/base/keep_alive.h>
#include <errand/transport/base/text.h>
#include <errand/transport/loop.h>

#include <algorithm>

namespace errand::detail::sim {

void Terminal::join(Terminal& one, Terminal& other) {
  Host& here = one.process().host();
  Host& there = other.process().host();
  one.peer_ = share(other);
  other.peer_ = share(one);
  one.out_ = other.back_ = std::make_shared<Wire>(Wire{&one.world().route(here, there)});
  other.out_ = one.back_ = std::make_shared<Wire>(Wire{&one.world().route(there, here)});
}

void Terminal::breakOff(std::string_view why) {
  if (!working()) return;
  note("broken off");
  status_ = Error(ErrorCode::Disconnected, concat("the connection broke: ", why));
  notify();
}

void Terminal::breakPeerOff(std::string_view why, Duration silence) {
  if (!joined()) return;
  Action arrive = [peer = peer_, why = std::string(why)] {
    if (const auto to = peer.lock()) to->breakOff(why);
  };
  if (silence == Duration(0)) return world().carry(*out_, std::move(arrive), process_->now());
  world().at(after(world().now(), silence), std::move(arrive));
}

Duration Terminal::peerKeepAliveTime() const {
  const auto peer = peer_.lock();
  return KeepAlive(peer && peer->working() ? peer->process().loop().options().peerTimeout : kForever).total();
}

void Terminal::bounce(World& world, Wire& back, std::weak_ptr<Pollable> sender) {
  world.carry(back, [sender = std::move(sender)] {
    if (const auto to = sender.lock()) static_cast<Terminal&>(*to).breakOff("reset by the peer");
  });
}

bool Terminal::findsNoRoom() {
  if (choked_ || !world().strikes(Fault::NoRoom, world().faults.noRoom)) return choked_;
  world().at(world().now() + world().someTime(world().faults.maxDelay), [weak = std::weak_ptr(share(*this))] {
    if (const auto self = weak.lock()) {
      self->choked_ = false;
      self->notify();
    }
  });
  return choked_ = true;
}

bool Terminal::paused(Direction direction) const {
  return std::min(pausedUntil_[direction], process_->host().throttles[direction].until) > world().now();
}

size_t Terminal::allowance(Direction direction) const {
  const Throttle& throttle = process_->host().throttles[direction];
  if (throttle.until <= world().now()) return SIZE_MAX;
  // A millisecond's worth, but not so little that the events swamp the simulation.
  return paused(direction) ? 0 : std::max<size_t>(throttle.bytesPerSecond / 1000, 64);
}

void Terminal::charge(Direction direction, size_t sizeBytes) {
  const Throttle& throttle = process_->host().throttles[direction];
  if (throttle.until <= world().now()) return;
  const Duration pause(1 + sizeBytes * 1'000'000'000 / throttle.bytesPerSecond);
  pausedUntil_[direction] = std::min(after(world().now(), pause), throttle.until);
  world().at(pausedUntil_[direction], [weak = std::weak_ptr(share(*this))] {
    if (const auto self = weak.lock()) self->notify();
  });
}

}  // namespace errand::detail::sim
