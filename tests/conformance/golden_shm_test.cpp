// A shared-memory link whose listener is written from docs/wire-format.md alone.
#include <errand/transport/memory/mapping.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "foreign_listener.h"

namespace errand::test {
namespace {

struct ForeignShm {
  static constexpr size_t kControlBytes = 64 * kKiB;
  static constexpr size_t kRingBytes = kMiB;  // So that neither ring wraps.
  static constexpr size_t kOffers = 512;

  /// A message on the Unix socket.
  struct Greeting {
    uint64_t words[5] = {};
    iovec piece{words, sizeof words};
    alignas(cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))] = {};
    msghdr header{nullptr, 0, &piece, 1, control, sizeof control, 0};
  };

  void setup() {
    const std::string invitation = listener.awaitOffer();
    BOOST_TEST_REQUIRE(invitation.size() == 32U);
    const uint64_t secret = numberAt(invitation, 8, 8);
    join(numberAt(invitation, 0, 8));
    greet(secret);
    listener.answer("");

    Greeting theirs;
    listener.until([&] { return recvmsg(doorbell.get(), &theirs.header, MSG_DONTWAIT) == 40; });
    BOOST_TEST(theirs.words[0] == secret);
    BOOST_TEST(*reinterpret_cast<const uint64_t*>(theirs.words[1]) == theirs.words[2]);
    BOOST_TEST(theirs.header.msg_controllen == 0U);
    arena =
        detail::Fd(open(("/proc/self/fd/" + std::to_string(theirs.words[3])).c_str(), O_RDONLY | O_CLOEXEC));
    struct stat facts {};
    BOOST_TEST((fstat(arena.get(), &facts) == 0 && facts.st_ino == theirs.words[4]));

    BOOST_TEST(matches(receive(), "06000000"));  // Probe.
    send(kProbe, "");
    BOOST_TEST(matches(receive(), "07000000"));  // Select.
  }

  void join(uint64_t name) {
    sockaddr_un where{AF_UNIX, {}};
    const int length = snprintf(where.sun_path + 1, sizeof where.sun_path - 1, "errand-shm-%016lx", name);
    BOOST_REQUIRE(connect(doorbell.get(), reinterpret_cast<sockaddr*>(&where),
                          offsetof(sockaddr_un, sun_path) + 1 + length) == 0);
  }

  void greet(uint64_t secret) {
    const detail::Fd file(memfd_create("rings", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    BOOST_REQUIRE(ftruncate(file.get(), kControlBytes + 2 * kRingBytes) == 0);
    BOOST_REQUIRE(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0);
    shared = detail::Mapping::shared(file, kControlBytes + 2 * kRingBytes, true).value();
    Greeting own{.words = {secret, reinterpret_cast<uintptr_t>(&mark), mark}};
    cmsghdr* rights = CMSG_FIRSTHDR(&own.header);
    *rights = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    const int number = file.get();
    std::memcpy(CMSG_DATA(rights), &number, sizeof number);
    own.header.msg_controllen = CMSG_SPACE(sizeof number);
    const auto sendGreeting = [&] { return sendmsg(doorbell.get(), &own.header, MSG_NOSIGNAL) == 40; };
    if (!greetsFromChild) {
      BOOST_REQUIRE(sendGreeting());
      return;
    }
    const pid_t child = fork();
    if (child == 0) _exit(sendGreeting() ? 0 : 1);
    int status = -1;
    BOOST_REQUIRE(waitpid(child, &status, 0) == child && status == 0);
  }

  // The dialler takes its turns in this thread, so nothing needs a fence.
  uint64_t& wordAt(size_t offset) const { return *reinterpret_cast<uint64_t*>(shared.data() + offset); }

  void send(uint32_t tag, std::string_view body) {
    const std::string raw = textOfHex(body);
    raw.copy(reinterpret_cast<char*>(&wordAt(writeAt + 8)), raw.size());
    wordAt(writeAt) = uint64_t{tag} << 32 | 1 << 16 | raw.size();
    writeAt += detail::roundUp(8 + raw.size(), 64);
    if ((std::exchange(wordAt(0), 0) & 1) != 0) BOOST_REQUIRE(write(doorbell.get(), "", 1) == 1);
  }

  /// The tag and the body.
  std::string receive(Where where = {}) {
    listener.until([&] { return (wordAt(readAt) >> 16 & 0xffff) == 1; }, where);
    const size_t at = std::exchange(readAt, readAt + detail::roundUp(8 + (wordAt(readAt) & 0xffff), 64));
    return hexOfNumber(wordAt(at) >> 32, 4) +
           hexOfText({reinterpret_cast<const char*>(&wordAt(at + 8)), wordAt(at) & 0xffff});
  }

  /// Calls with `bulk` attached, and gives what follows the call's header.
  std::string callWith(Bytes bulk) {
    auto request = probe.mirrorRequest();
    request.setBulk(request.attach(bulk));
    call = request.send();
    BOOST_TEST(matches(receive(), "10000400 *"));  // Bind.
    const std::string first = receive();
    BOOST_TEST_REQUIRE(matches(first, "10030100 2400 *"));
    // The header has one field, the message's id, and is padded to whole words.
    BOOST_TEST(matches(first.substr(2 * (4 + 8 + 24)), "0900 0800 ................ 00000000 *"));
    return first.substr(2 * (4 + 8 + 40));
  }

  /// Checks that the owner's slot reads "offered" until the part is done.
  void finishOffer(uint64_t token) {
    BOOST_TEST((token & 0x8000) == 0U);
    const uint64_t& slot = wordAt(kOffers + 8 * (token & 0x3ff));
    BOOST_TEST(slot == (token >> 16) * 4 + 1);
    send(0x18, "0200000000000000 01000000 00000000");
    listener.until([&] { return slot == (token >> 16) * 4; });
  }

  const std::vector<std::byte> source = pattern(kMiB, 1);
  const uint64_t mark = 0x1234;
  detail::Fd doorbell{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  detail::Fd arena;
  detail::Mapping shared;
  size_t writeAt = kControlBytes;
  size_t readAt = kControlBytes + kRingBytes;
  bool greetsFromChild = false;

  static Options options() {
    Options options = testOptions();
    options.shmProcessRead = true;
    return options;
  }

  Node node{options()};
  ForeignListener listener{[this] { node.progress(); }};
  Ref<Probe> probe = node.connect<Probe>(listener.address() + "/probe");
  Buffer buffer;
  PendingNote call;
};

struct GreetedByChild : ForeignShm {
  GreetedByChild() { greetsFromChild = true; }
};

BOOST_AUTO_TEST_SUITE(only_shm)
BOOST_FIXTURE_TEST_SUITE(golden, ForeignShm)

BOOST_AUTO_TEST_CASE(a_buffer_is_offered_by_its_place_in_the_arena) {
  buffer = patternBuffer(node, kMiB, 2);
  const std::string rest = callWith(buffer.bytes());
  BOOST_TEST_REQUIRE(matches(rest,
                             "................ 01000000 00000000"  // One attachment,
                             "0000100000000000 01000000 03000000"  // readable as one region.
                             "0000100000000000" +
                                 word(reinterpret_cast<uintptr_t>(buffer.data())) + "*"));
  std::vector<std::byte> copy(kMiB);
  BOOST_TEST(pread(arena.get(), copy.data(), kMiB, numberAt(rest, 56, 8) - 1) == std::ssize(copy));
  BOOST_TEST(isPattern(copy, kMiB, 2));
  finishOffer(numberAt(rest, 48, 8));
}

BOOST_AUTO_TEST_CASE(other_memory_is_offered_by_its_address) {
  const std::string rest = callWith(source);
  BOOST_TEST_REQUIRE(matches(rest,
                             "................ 01000000 00000000"  // One attachment,
                             "0000100000000000 01000000 03000000"  // readable as one region
                             "0000100000000000" +                  // outside the arena.
                                 word(reinterpret_cast<uintptr_t>(source.data())) +
                                 "................ 0000000000000000 *"));
  finishOffer(numberAt(rest, 48, 8));
}

BOOST_FIXTURE_TEST_CASE(a_peer_is_not_read_unless_the_process_that_connected_is_the_one_that_greets,
                        GreetedByChild) {
  callWith(source);
  BOOST_TEST(probe.connection().value().reason ==
             "all memory is copied through the ring: the peer's process id names another process");
}

BOOST_AUTO_TEST_CASE(a_reject_on_the_stream_ends_a_connection_that_has_moved_to_the_rings) {
  callWith(source);
  listener.reject(field(13, "07") + field(14, hexOfText("no room")));
  listener.until([&] { return call.ready(); });
  BOOST_TEST(failed(call.wait(), ErrorCode::Unimplemented, "no room"));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
