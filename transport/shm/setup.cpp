#include <errand/transport/shm/setup.h>

#include <errand/transport/base/system_limits.h>
#include <errand/transport/base/text.h>
#include <errand/transport/environment.h>
#include <errand/transport/memory/buffer_pool.h>
#include <errand/transport/shm/file_passing.h>
#include <errand/transport/system/socket_address.h>

#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>

namespace errand::detail {
namespace {

constexpr int kBacklog = 8;

struct Invitation {
  uint64_t name;
  uint64_t secret;
};

/// Comes with the rings' file, if from the acceptor. Another user is told only the secret.
struct Greeting {
  uint64_t secret;
  uint64_t markAddress;
  uint64_t mark;
  ArenaLocation arena;
};
static_assert(sizeof(Invitation) == 16 && sizeof(Greeting) == 40);

SocketAddress addressOf(const Invitation& invitation) {
  return *SocketAddress::fromLiteral({concat("@errand-shm-", formatHex(invitation.name)), 0, true});
}

/// Has the kernel say who sends on the socket, or on those that it accepts.
bool passCredentials(const Fd& socket, bool wanted = true) {
  const int on = wanted ? 1 : 0;
  return setsockopt(socket.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) == 0;
}

Status mapRings(const Fd& file, ShmSession& session) {
  const auto sizeBytes = sealedFileSize(file);
  if (!sizeBytes) return sizeBytes.error();
  const size_t ringBytes = (*sizeBytes - ShmSession::kControlBytes) / 2;
  if (!std::has_single_bit(ringBytes) || ringBytes < (64 << 10) || ringBytes > (64 << 20) ||
      ShmSession::fileBytes(ringBytes) != *sizeBytes) {
    return Error(ErrorCode::Protocol, "the peer's rings have an impossible size");
  }
  if (Status status = reserveFileRange(file, 0, *sizeBytes); !status) return status;
  auto memory = Mapping::shared(file, *sizeBytes, true);
  if (!memory) return memory.error();
  session.memory = *std::move(memory);
  struct stat facts {};
  if (fstat(file.get(), &facts) != 0) return systemError("fstat", errno);
  session.memfdDevice = facts.st_dev;
  return {};
}

}  // namespace

Result<ByteVector> ShmSetup::invite() {
  secret_ = loop_.environment().random();
  const Invitation invitation{loop_.environment().random(), secret_};
  const SocketAddress address = addressOf(invitation);
  listener_ = openSocket(AF_UNIX);
  if (!listener_ || !passCredentials(listener_) ||
      bind(listener_.get(), address.get(), address.length()) != 0 || listen(listener_.get(), kBacklog) != 0) {
    return systemError("opening a Unix socket", errno);
  }
  if (Status status = checkOutsideHostShare(listener_); !status) return status.error();
  const Bytes bytes = bytesOf(invitation);
  return ByteVector(bytes.begin(), bytes.end());
}

Status ShmSetup::join(Bytes invitationBytes, ShmSession& session) {
  ByteReader reader(invitationBytes);
  const auto invitation = reader.read<Invitation>();
  if (!reader.ok()) return Error(ErrorCode::Protocol, "the invitation is cut short");
  secret_ = invitation.secret;
  const SocketAddress address = addressOf(invitation);
  session.socket = openSocket(AF_UNIX);
  if (!session.socket || connect(session.socket.get(), address.get(), address.length()) != 0) {
    if (errno != ECONNREFUSED) return systemError("opening a Unix socket", errno);
    return Error(ErrorCode::Failed, "the two are on different hosts or in different network namespaces");
  }
  if (Status status = checkOutsideHostShare(session.socket); !status) return status;
  if (!passCredentials(session.socket)) return systemError("opening a Unix socket", errno);
  if (Status status = identifyPeer(session); !status) return status;
  const auto rings = createSealedFile("errand-rings", ShmSession::fileBytes(loop_.options().shmRingBytes));
  if (!rings) return rings.error();
  if (Status status = mapRings(*rings, session); !status) return status;
  return greet(session, *rings);
}

Status ShmSetup::admit(ShmSession& session) {
  const Fd listener = std::move(listener_);
  session.dialler = true;
  // Anybody on the host can see the name and connect, but only the acceptor knows the secret.
  for (int i = 0; i <= kBacklog; ++i) {
    session.socket = openDescriptor(
        [&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
    if (!session.socket) return systemError("accepting the peer's Unix socket", errno);
    Fd rings;
    const auto greeted = receiveGreeting(session, &rings);
    if (!greeted && greeted.error().code() == ErrorCode::Overloaded) return greeted.error();
    if (!greeted || !*greeted) continue;
    if (Status status = identifyPeer(session); !status) return status;
    if (Status status = mapRings(rings, session); !status) return status;
    return greet(session, Fd());
  }
  return Error(ErrorCode::Protocol, "the peer did not come to the Unix socket");
}

Result<bool> ShmSetup::finishJoining(ShmSession& session) { return receiveGreeting(session, nullptr); }

Status ShmSetup::identifyPeer(ShmSession& session) {
  ucred peer{};
  socklen_t length = sizeof peer;
  if (getsockopt(session.socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) {
    return systemError("asking who the peer is", errno);
  }
  session.ownProcess = getpid();
  session.peerProcess = peer.pid;
  Status sameUser = checkSameUser(peer.uid);
  session.sameUser = sameUser.ok();
  if (sameUser || sameUser.error().code() != ErrorCode::PermissionDenied) return sameUser;
  if (loop_.options().shmAcrossUsers) return {};
  return Error(ErrorCode::PermissionDenied,
               concat(sameUser.error().message(), ", and shmAcrossUsers is off"));
}

Status ShmSetup::greet(const ShmSession& session, const Fd& rings) {
  Greeting greeting{secret_, 0, 0, {}};
  if (session.sameUser) {
    greeting.mark = loop_.processMark().value();
    greeting.markAddress = reinterpret_cast<uintptr_t>(&loop_.processMark().value());
    const Fd& arena = loop_.buffers().arenaFile();
    if (struct stat facts{}; arena && fstat(arena.get(), &facts) == 0)
      greeting.arena = {static_cast<uint64_t>(arena.get()), facts.st_ino};
  }
  if (sendWithFile(session.socket, bytesOf(greeting), rings) < 0)
    return systemError("passing descriptors", errno);
  return {};
}

Result<bool> ShmSetup::receiveGreeting(ShmSession& session, Fd* rings) const {
  Greeting greeting{};
  Ancillary ancillary;
  const ssize_t got =
      receiveWithFile(session.socket, std::as_writable_bytes(std::span(&greeting, 1)), ancillary);
  if (got < 0) return errno == EAGAIN ? Result<bool>(false) : systemError("receiving descriptors", errno);
  if (got != sizeof(Greeting) || greeting.secret != secret_) {
    return Error(ErrorCode::Protocol, "the peer's greeting is wrong or missing");
  }
  if (rings != nullptr) {
    if (!ancillary.file) return systemError("receiving descriptors", EMFILE);
    *rings = std::move(ancillary.file);
  }
  // Doorbells need none.
  passCredentials(session.socket, false);
  session.greeter = ancillary.sender;
  session.peerArenaLocation = greeting.arena;
  session.peerMarkAddress = greeting.markAddress;
  session.peerMark = greeting.mark;
  return true;
}

}  // namespace errand::detail
