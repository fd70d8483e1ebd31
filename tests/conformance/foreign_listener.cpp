#include "foreign_listener.h"

#include <netinet/in.h>
#include <sched.h>
#include <sys/socket.h>

namespace errand::test {

ForeignListener::ForeignListener(std::function<void()> turn)
    : turn_(std::move(turn)), listener_(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
  sockaddr_in here{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t length = sizeof here;
  BOOST_REQUIRE(bind(listener_.get(), reinterpret_cast<sockaddr*>(&here), length) == 0);
  BOOST_REQUIRE(listen(listener_.get(), 1) == 0);
  BOOST_REQUIRE(getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&here), &length) == 0);
  address_ = "127.0.0.1:" + std::to_string(ntohs(here.sin_port));
}

std::string ForeignListener::awaitOffer(std::string_view ports) {
  until([&] { return bool(stream_ = detail::Fd(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC))); });
  BOOST_TEST_REQUIRE(kindOf(receive()) == kHello);
  send(frame(kWelcome,
             greeting(2, 2, transportUnderTest()) + field(5, word(4 * kMiB)) + field(7, word(4 * kMiB))));
  const std::string named = hex("04000000") + field(11, hexOfText(transportUnderTest()));
  if (!ports.empty()) {
    BOOST_TEST_REQUIRE(matches(receive(), "........" + named + "*"));
    send(frame(kAnswer, field(19, ports)));
  }
  const std::string offer = receive();
  const std::string start = named + "0c00";
  BOOST_TEST_REQUIRE(matches(offer, "........" + start + "*"));
  const std::string value = offer.substr(8 + start.size());
  return value.substr(4, 2 * numberAt(value, 0, 2));
}

void ForeignListener::answer(std::string_view linkAddress) { send(frame(kAnswer, field(12, linkAddress))); }

void ForeignListener::until(const std::function<bool()>& condition, Where where) {
  for (const TimePoint limit = now() + patience(); !condition(); sched_yield()) {
    if (now() > limit) BOOST_FAIL(where.file << ":" << where.line << " waited in vain");
    turn_();
  }
}

std::string ForeignListener::receive() {
  std::string bytes;
  const auto extendTo = [&](size_t sizeBytes) {
    until([&] {
      char next = 0;
      while (bytes.size() < 2 * sizeBytes && recv(stream_.get(), &next, 1, MSG_DONTWAIT) == 1)
        bytes += hexOfText({&next, 1});
      return bytes.size() == 2 * sizeBytes;
    });
  };
  extendTo(8);
  extendTo(8 + detail::roundUp(numberAt(bytes, 0, 4), 8));
  return bytes;
}

void ForeignListener::send(std::string_view bytes) {
  const std::string raw = textOfHex(bytes);
  BOOST_REQUIRE(::send(stream_.get(), raw.data(), raw.size(), MSG_NOSIGNAL) == std::ssize(raw));
}

}  // namespace errand::test
