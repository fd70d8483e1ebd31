// Reads that leave their bytes in the socket until the loop is idle.
#include <errand/transport/tcp/stream_link.h>

#include <support/checks.h>
#include <support/forwarding_environment.h>
#include <support/pattern.h>

#include <netinet/in.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <random>

namespace errand::detail {
namespace {

using namespace test;
using namespace std::chrono_literals;

/// The system's sockets, under a clock that moves only by being read.
class TickingEnvironment final : public ForwardingEnvironment {
 public:
  TimePoint now() override {
    time += 50ns;
    if (onTick) onTick();
    return time;
  }
  void sleep() override { BOOST_FAIL("a spinning loop slept"); }

  TimePoint time;
  std::function<void()> onTick;
};

std::pair<Fd, Fd> connectedSockets(int family) {
  if (family == AF_UNIX) {
    int ends[2];
    BOOST_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    return {Fd(ends[0]), Fd(ends[1])};
  }
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const Fd listener(socket(AF_INET, SOCK_STREAM, 0));
  Fd dialler(socket(AF_INET, SOCK_STREAM, 0));
  BOOST_REQUIRE(bind(listener.get(), generic, length) == 0 && listen(listener.get(), 1) == 0 &&
                getsockname(listener.get(), generic, &length) == 0 &&
                connect(dialler.get(), generic, length) == 0);
  return {Fd(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK)), std::move(dialler)};
}

void awaitInput(int socket) {
  pollfd input{socket, POLLIN, 0};
  BOOST_REQUIRE(::poll(&input, 1, 30'000) == 1);
}

/// A stream, and the bare socket at its other end.
struct Ends {
  explicit Ends(int family) {
    auto [near, far] = connectedSockets(family);
    own = near.get();
    peer = std::move(far);
    stream = *loop.environment().adopt(std::move(near));
  }

  static Options spinning() {
    Options options;
    options.waiting = Waiting::Spin;
    return options;
  }

  void peerSends(Bytes bytes) const {
    BOOST_REQUIRE(send(peer.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  }

  int bytesInSocket() const {
    int sizeBytes = 0;
    BOOST_REQUIRE(ioctl(own, FIONREAD, &sizeBytes) == 0);
    return sizeBytes;
  }

  TickingEnvironment* clock = new TickingEnvironment;
  Loop loop{spinning(), std::unique_ptr<Environment>(clock)};
  std::vector<std::unique_ptr<Transport>> transports = clock->start(loop);
  int own;
  Fd peer;
  std::unique_ptr<ByteStream> stream;
};

/// A spinning link whose peer echoes each frame after a set time.
struct EchoedLink final : Ends, LinkSink {
  explicit EchoedLink(Duration answerTime) : Ends(AF_UNIX), delay(answerTime) {
    link.setSink(*this);
    link.start().value();
    link.activate();
    clock->onTick = [this] { echoIfDue(); };
  }
  ~EchoedLink() { clock->onTick = nullptr; }

  void converse(int frames) {
    for (int i = 0; i < frames; ++i) {
      const ByteVector sent = pattern(64, ++seed);
      BOOST_REQUIRE(link.send(0x10, sent));
      loop.flush();
      due = clock->time + delay;
      const TimePoint limit = due + 1ms;
      echoIfDue();
      loop.runUntil([&] { return !heard.empty() || clock->time > limit; });
      BOOST_REQUIRE(std::exchange(heard, {}) == sent);
    }
  }

  void echoIfDue() {
    if (clock->time < due) return;
    due = kNever;
    unfinished += bytesInSocket() > 0 ? 1 : 0;
    ByteVector frame(kMaxFrameLimitBytes);
    frame.resize(std::max<ssize_t>(recv(peer.get(), frame.data(), frame.size(), 0), 0));
    peerSends(frame);
  }

  void onFrame(FrameTag, Bytes frame) override {
    append(heard, frame);
    hasty += bytesInSocket() > 0 ? 1 : 0;
  }
  void onRoom() override {}
  void onLinkFailed(const Error& error) override { BOOST_FAIL(error.message()); }

  StreamHub hub{loop};
  StreamLink link{hub, std::move(stream)};
  Duration delay;
  TimePoint due = kNever;
  uint64_t seed = 0;
  ByteVector heard;
  int hasty = 0;       // Answers that were still in the socket when they were handed over.
  int unfinished = 0;  // Answers that found the one before still there.
};

BOOST_AUTO_TEST_SUITE(hasty_reads, *boost::unit_test::timeout(60))

BOOST_AUTO_TEST_CASE(each_byte_comes_once_however_reads_are_mixed) {
  for (const int family : {AF_INET, AF_UNIX}) {
    const Ends ends(family);
    std::mt19937 dice(1);
    for (uint64_t round = 0; round < 100; ++round) {
      const ByteVector sent = pattern(1 + dice() % 20'000, round);
      ends.peerSends(sent);
      ByteVector got(sent.size());
      for (size_t done = 0; done < got.size();) {
        awaitInput(ends.own);
        const iovec into{got.data() + done, std::min<size_t>(1 + dice() % 6000, got.size() - done)};
        done += (dice() % 3 != 0 ? ends.stream->readHastily(into) : ends.stream->read({&into, 1})).value();
        if (dice() % 2 == 0) ends.stream->finishRead();
      }
      BOOST_REQUIRE(got == sent);
    }
    ends.stream->finishRead();
    BOOST_TEST(ends.bytesInSocket() == 0);
  }
}

BOOST_AUTO_TEST_CASE(closing_after_one_does_not_reset_the_connection) {
  for (const int family : {AF_INET, AF_UNIX}) {
    Ends ends(family);
    ends.peerSends(pattern(8, 0));
    awaitInput(ends.own);
    std::byte room[8];
    BOOST_TEST(ends.stream->readHastily({room, sizeof room}).value() == sizeof room);
    BOOST_TEST(ends.bytesInSocket() == 8);
    ends.stream.reset();
    awaitInput(ends.peer.get());
    int error = 0;
    socklen_t length = sizeof error;
    BOOST_REQUIRE(getsockopt(ends.peer.get(), SOL_SOCKET, SO_ERROR, &error, &length) == 0);
    BOOST_TEST(error == 0);
  }
}

BOOST_AUTO_TEST_CASE(a_dialogue_with_time_to_spare_finishes_each_before_the_next_answer) {
  EchoedLink side(4us);
  side.converse(400);
  side.hasty = 0;
  side.converse(100);
  BOOST_TEST(side.hasty == 100);
  BOOST_TEST(side.unfinished == 0);
}

BOOST_AUTO_TEST_CASE(a_dialogue_with_none_to_spare_makes_no_second_call) {
  EchoedLink side(0us);
  side.converse(500);
  BOOST_TEST(side.hasty == 0);
}

BOOST_AUTO_TEST_CASE(a_large_answer_among_small_ones_arrives_whole) {
  EchoedLink side(4us);
  side.converse(400);
  for (const size_t sizeBytes : {4080, 4088, 4089, 20'000}) {
    // Only a small frame leaves at once and is waited for, so the peer adds the large one.
    const ByteVector large = pattern(sizeBytes, sizeBytes);
    ByteVector frame(sizeof(StreamFrameHeader) + roundUp(sizeBytes, 8));
    copyBytes(frame.data() + sizeof(StreamFrameHeader), large);
    frame.resize(sealStreamFrame(frame.data(), 0x10, sizeBytes));
    BOOST_REQUIRE(side.link.send(0x10, pattern(8, 0)));
    side.peerSends(frame);
    const TimePoint limit = side.clock->time + 1ms;
    side.loop.runUntil([&] { return !side.heard.empty() || side.clock->time > limit; });
    BOOST_TEST((std::exchange(side.heard, {}) == large), sizeBytes << " bytes");
    BOOST_REQUIRE(recv(side.peer.get(), frame.data(), frame.size(), 0) == 16);
    side.converse(20);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
