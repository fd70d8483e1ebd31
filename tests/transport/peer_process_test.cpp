#include <errand/transport/memory/buffer_pool.h>
#include <errand/transport/shm/peer_process.h>
#include <errand/transport/system/socket_address.h>

#include <support/checks.h>
#include <support/pattern.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

namespace errand::detail {
namespace {

using namespace test;

struct stat factsOf(const Fd& file) {
  struct stat facts {};
  BOOST_REQUIRE(fstat(file.get(), &facts) == 0);
  return facts;
}

/// This process is its own peer.
struct OwnArena {
  OwnArena() {
    int ends[2];
    BOOST_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    socket = Fd(ends[0]);
    otherEnd = Fd(ends[1]);
  }
  static ArenaLocation locate(const Fd& file) {
    return {static_cast<uint64_t>(file.get()), factsOf(file).st_ino};
  }
  Result<Fd> open(const ArenaLocation& location) const {
    return openPeerArena(socket, getpid(), location, device);
  }

  const Fd arena = createSealedFile(BufferPool::kArenaName, kMiB).value();
  dev_t device = factsOf(arena).st_dev;
  Fd socket;
  Fd otherEnd;
};

BOOST_FIXTURE_TEST_SUITE(peer_arena, OwnArena)

BOOST_AUTO_TEST_CASE(it_is_opened_for_reading_alone) {
  const Fd file = open(locate(arena)).value();
  BOOST_TEST(factsOf(file).st_ino == factsOf(arena).st_ino);
  BOOST_TEST((fcntl(file.get(), F_GETFL) & O_ACCMODE) == O_RDONLY);
  BOOST_TEST(failed(Mapping::shared(file, kMiB, true), ErrorCode::PermissionDenied));
}

BOOST_AUTO_TEST_CASE(no_other_kind_of_descriptor_is_opened) {
  int ends[2];
  BOOST_REQUIRE(pipe2(ends, O_CLOEXEC) == 0);
  const Fd pipeWithoutWriter(ends[0]);
  close(ends[1]);
  const Fd null(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  const Fd otherMemfd = createSealedFile("secrets", kMiB).value();
  for (const Fd* file : {&pipeWithoutWriter, &null, &otherMemfd, &std::as_const(socket)})
    BOOST_TEST(failed(open(locate(*file)), ErrorCode::Protocol, "not its arena"));
  BOOST_TEST(failed(open({UINT64_MAX, 1}), ErrorCode::Failed, "No such file"));
}

BOOST_AUTO_TEST_CASE(the_right_name_is_not_enough) {
  const Fd successor = createSealedFile(BufferPool::kArenaName, kMiB).value();
  BOOST_TEST(failed(open({locate(successor).descriptor, locate(arena).inode}), ErrorCode::Protocol));
  ++device;
  BOOST_TEST(failed(open(locate(arena)), ErrorCode::Protocol));
}

BOOST_AUTO_TEST_CASE(a_process_id_that_has_outlived_the_peer_is_not_followed) {
  const Fd listener = openSocket(AF_UNIX);
  const sa_family_t anyName = AF_UNIX;
  BOOST_REQUIRE(bind(listener.get(), reinterpret_cast<const sockaddr*>(&anyName), sizeof anyName) == 0);
  BOOST_REQUIRE(listen(listener.get(), 1) == 0);
  const SocketAddress address = SocketAddress::ofSocket(listener.get());
  const pid_t peer = fork();
  if (peer == 0) _exit(connect(openSocket(AF_UNIX).get(), address.get(), address.length()));
  BOOST_REQUIRE(waitpid(peer, nullptr, 0) == peer);

  constexpr int kPeerPidfd = 77;
  int pidfd = -1;
  socklen_t length = sizeof pidfd;
  const bool kernelCanTell = getsockopt(socket.get(), SOL_SOCKET, kPeerPidfd, &pidfd, &length) == 0;
  const Fd unused(pidfd);
  BOOST_TEST(!PeerLiveness::of(socket)->hasExited());
  // This process stands for the one that has taken the id.
  socket = Fd(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  BOOST_TEST(PeerLiveness::of(socket)->hasExited() == kernelCanTell);
  BOOST_TEST(open(locate(arena)).ok() == !kernelCanTell);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
