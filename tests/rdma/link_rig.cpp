#include "link_rig.h"

#include <poll.h>

namespace errand::test {

using namespace detail;

constexpr FrameTag kMarker = 0x7e;

LinkEnd::LinkEnd(const Options& options) : loop(options, makeSystemEnvironment()), transports(loop) {}

void LinkEnd::onFrame(FrameTag tag, Bytes frame) {
  if (tag == kMarker) return void(++markers);
  frames.emplace_back(tag, ByteVector(frame.begin(), frame.end()));
}

void LinkEnd::onLinkFailed(const Error& error) {
  BOOST_TEST(succeeded(failure), "the link failed twice");
  failure = error;
  link->close();
}

void LinkRig::connect(const std::function<void(ByteVector&)>& alter) {
  for (LinkEnd* end : {&near, &far}) {
    const Address here{"127.0.0.1"};
    end->link = end->transports.find(transportUnderTest())->createLink({end == &near, here, here, 0}).value();
    end->link->setSink(*end);
  }
  far.link->connect(near.link->address()).value();
  ByteVector address = far.link->address();
  if (alter) alter(address);
  near.link->connect(address).value();
  near.link->activate();
  far.link->activate();
}

void LinkRig::connectByPorts() {
  const Address here{"127.0.0.1"};
  LinkRequest request{false, here, here, 0};
  request.ports = far.transports.find(transportUnderTest())->ports(request).value();
  for (LinkEnd* end : {&near, &far}) {
    request.dialling = end == &near;
    end->link = end->transports.find(transportUnderTest())->createLink(request).value();
    end->link->setSink(*end);
    request.ports = end->link->chosenPorts();
  }
  far.link->connect(near.link->address()).value();
  near.link->connect(far.link->address()).value();
  near.link->activate();
  far.link->activate();
}

void LinkRig::shareKeys(Where where) {
  const size_t before = near.markers;
  until([&] { return far.link->send(kMarker, {}); }, nullptr, where);
  until([&] { return near.markers > before; }, nullptr, where);
}

void LinkRig::until(const std::function<bool()>& condition, LinkEnd* only, Where where) {
  const std::vector<LinkEnd*> ends = only != nullptr ? std::vector{only} : std::vector{&near, &far};
  for (const TimePoint limit = now() + patience(); !condition();) {
    if (now() > limit) BOOST_FAIL(where.file << ":" << where.line << " waited in vain");
    std::vector<pollfd> asleep;
    for (LinkEnd* end : ends) {
      if (!end->loop.progress() && end->loop.arm())
        asleep.push_back({end->loop.environment().descriptor(), POLLIN, 0});
    }
    if (asleep.size() == ends.size()) poll(asleep.data(), asleep.size(), 1);
  }
}

Status LinkRig::finish(Ending& ending, Where where) {
  BOOST_TEST(ending.statuses.empty(), "it completed within the call");
  until([&] { return !ending.statuses.empty() || !near.failure; }, nullptr, where);
  BOOST_TEST(ending.statuses.size() <= 1U);
  return ending.statuses.empty() ? near.failure : ending.statuses[0];
}

Status LinkRig::read(const RemoteKey& key, uint64_t offset, MutableBytes into, Where where) {
  shareKeys(where);
  Ending ending;
  near.link->remoteRegions()->read(key, offset, into, ending);
  return finish(ending, where);
}

Status LinkRig::write(const RemoteKey& key, uint64_t offset, Bytes from, Where where) {
  shareKeys(where);
  Ending ending;
  near.link->remoteRegions()->write(key, offset, from, ending);
  return finish(ending, where);
}

Result<uint64_t> LinkRig::update(const RemoteKey& key, uint64_t offset, const AtomicUpdate& update,
                                 Where where) {
  shareKeys(where);
  Ending ending;
  uint64_t previous = 0;
  near.link->remoteRegions()->atomic(key, offset, update, previous, ending);
  if (const Status status = finish(ending, where); !status) return status.error();
  return previous;
}

}  // namespace errand::test
