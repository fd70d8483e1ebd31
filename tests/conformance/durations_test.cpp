// The greatest duration of any unit means no limit, wherever the API takes one.
#include "worker_rig.h"

namespace errand::test {
namespace {

using std::chrono::hours;
using std::chrono::seconds;

static_assert(SaturatingDuration(seconds::max()) == kForever &&
              SaturatingDuration(std::chrono::years(1000)) == kForever);
static_assert(SaturatingDuration(std::chrono::duration<uint64_t, std::nano>::max()) == kForever);
static_assert(SaturatingDuration(std::chrono::duration<double>(1e30)) == kForever);
static_assert(SaturatingDuration(hours::min()) < -std::chrono::years(200));
static_assert(SaturatingDuration(std::chrono::years(200) + 1ns) == std::chrono::years(200) + 1ns);
static_assert(SaturatingDuration(1.5s) == 1500ms);

class Patient final : public Prober {
 public:
  bool rang = false;

 private:
  Task<> onStart() override {
    after(hours::max(), [this] { rang = true; });
    every(seconds::max(), [this] { rang = true; });
    return {};
  }
};

}  // namespace

BOOST_AUTO_TEST_SUITE(durations)

BOOST_FIXTURE_TEST_CASE(calls_sleeps_timers_and_drains_wait, Rig) {
  clientOptions.callTimeout = clientOptions.peerTimeout = serverOptions.progressTimeout = seconds::max();
  start();
  BOOST_TEST((client->options().callTimeout == kForever));
  const Local<Patient> patient = server->spawn<Patient>();
  std::vector<PendingNote> calls;
  calls.push_back(noted(probe.holdAsideRequest(), 0).send());
  calls.push_back(noted(probe.holdAsideRequest(), 1).timeout(seconds::max()).send());
  calls.push_back(noted(probe.holdAsideRequest(), 2).timeout(std::chrono::years(290)).send());
  calls.push_back(noted(probe.holdAsideRequest(), 3)
                      .deadline(std::chrono::time_point<TimePoint::clock, hours>::max())
                      .send());
  until([&] { return actor->holding() == calls.size(); });
  const Pending<void> nap = client->sleep(hours::max());
  Pending<void> drained = server->drain(hours::max());
  runFor(20ms);
  BOOST_TEST((!nap.ready() && !drained.ready() && !patient->rang));
  BOOST_TEST(failed(finish(probe.echoRequest().timeout(hours::min()).send()), ErrorCode::DeadlineExceeded));
  actor->releaseAll();
  BOOST_TEST(allEchoed(calls));
  BOOST_TEST(succeeded(finish(drained)));
}

BOOST_FIXTURE_TEST_CASE(a_future_and_a_worker_wait, WorkerPair) {
  ByteList destination(8);
  Future<TagInfo> received = receiver->receiveTag({.tag = 1}, destination).timeout(seconds::max());
  const TimePoint end = now() + 20ms;
  until([&] { return now() >= end; });
  BOOST_TEST(!received.ready());
  Future<TagInfo> brief = receiver->receiveTag({.tag = 2}, destination).timeout(20ms);
  BOOST_TEST(receiver->runUntil([&] { return brief.ready(); }, hours::max()));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
