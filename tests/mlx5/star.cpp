#include "star.h"

#include <poll.h>

namespace errand::test {

using namespace detail;

namespace {

// Scattered, inline in one to four blocks, and copied. Every other one fills a packet, so few share one.
size_t sizeOf(const Tip& tip, size_t number) {
  if (tip.frameBytes != 0) return tip.frameBytes;
  return number % 2 == 1 ? tip.link->limits().maxFrameBytes : number * 37 % 260;
}

}  // namespace

void Tip::sendUpTo(size_t total) {
  wanted = total;
  while (sent < wanted && link->send(sent << 8, pattern(sizeOf(*this, sent), sent))) ++sent;
}

void Tip::onFrame(FrameTag tag, Bytes frame) {
  if (tag != received << 8 || !isPattern(frame, sizeOf(*this, received), received)) {
    BOOST_ERROR("frame " << received << " was due, and " << (tag >> 8) << " came, or came damaged");
  }
  ++received;
}

void Tip::onLinkFailed(const Error& error) {
  failure = error;
  link->close();
}

Host::Host(const Options& options) : loop(options, makeSystemEnvironment()), transports(loop) {
  transports.find(transportUnderTest())->probe().value();
  context = nic_model::lastContext();
  nic_model::set("timeout_us", 1000, context);
}

Star::Star() {
  // The model pins nothing, so the tests need not depend on RLIMIT_MEMLOCK.
  options.maxPinnedBytes = 64 * kMiB;
  options.rdmaReceiveBuffers = 256;
}

Star::~Star() { clear(); }

void Star::clear() {
  spokes_.clear();
  hosts_.clear();
}

Host& Star::addHost() { return hosts_.emplace_back(options); }

Spoke& Star::connect() {
  centre();
  return connect(addHost());
}

Spoke& Star::connect(Host& peer, const std::function<void(ByteVector&)>& alter) {
  Spoke& spoke = spokes_.emplace_back();
  for (const auto& [tip, host] : {std::pair(&spoke.near, &centre()), std::pair(&spoke.far, &peer)}) {
    const Address here{"127.0.0.1"};
    tip->link =
        host->transports.find(transportUnderTest())->createLink({host != &peer, here, here, 0}).value();
    tip->link->setSink(*tip);
  }
  spoke.far.link->connect(spoke.near.link->address()).value();
  ByteVector address = spoke.far.link->address();
  if (alter) alter(address);
  spoke.near.link->connect(address).value();
  return spoke;
}

void Star::until(const std::function<bool()>& condition, Host* only, Where where) {
  for (const TimePoint limit = now() + patience(); !condition();) {
    if (now() > limit) BOOST_FAIL(where.file << ":" << where.line << " waited in vain");
    std::vector<pollfd> descriptors;
    bool asleep = true;
    for (Host& host : hosts_) {
      if (only != nullptr && &host != only) continue;
      asleep &= !host.loop.progress() && host.loop.arm();
      descriptors.push_back({host.loop.environment().descriptor(), POLLIN, 0});
    }
    if (asleep) poll(descriptors.data(), descriptors.size(), 1);
  }
}

void Star::exchange(Spoke& spoke, size_t frames, Where where) {
  for (Tip* tip : {&spoke.near, &spoke.far}) tip->sendUpTo(tip->wanted + frames);
  until([&] { return spoke.far.received == spoke.near.wanted && spoke.near.received == spoke.far.wanted; },
        nullptr, where);
}

}  // namespace errand::test
