#include "fabric.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "report.h"

namespace nic {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

// Calls bind or connect.
bool withAddress(int (*call)(int, const sockaddr*, socklen_t), const Fd& socket, const std::string& path) {
  sockaddr_un address{AF_UNIX, {}};
  if (path.size() >= sizeof(address.sun_path)) fatal("%s is too long for a socket: set TMPDIR", path.c_str());
  path.copy(address.sun_path, path.size());
  return socket && call(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0;
}

}  // namespace

void Fabric::Link::send(Packet packet, Bytes payload) {
  packet.payloadBytes = payload.size();
  size_t at = output.size();
  output.resize(at + sizeof(packet));
  std::memcpy(&output[at], &packet, sizeof(packet));
  output.insert(output.end(), payload.begin(), payload.end());
}

Fabric::Fabric(std::string directory)
    : directory_(std::move(directory)),
      poller_(epoll_create1(EPOLL_CLOEXEC)),
      waker_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      listener_(socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0)),
      buffer_(256 << 10) {
  require(poller_ && waker_ && listener_, EMFILE, "no descriptors for the fabric");
  claimNode();
  std::string path = socketPath(node());
  unlink(path.c_str());
  bool listening = withAddress(bind, listener_, path) && listen(listener_.get(), SOMAXCONN) == 0;
  require(listening, errno, "cannot listen in the instance's directory");
  watch(EPOLL_CTL_ADD, waker_.get(), EPOLLIN);
  watch(EPOLL_CTL_ADD, listener_.get(), EPOLLIN | EPOLLET);
}

// A lock on byte N of the file claims number N. The file's length hands them out in rotation, so that a new
// process is not taken for one that has just died.
void Fabric::claimNode() {
  claim_ = Fd(open((directory_ + "/nodes").c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600));
  require(bool(claim_), errno, "cannot open the instance's list of nodes");
  for (uint32_t tries = 0; tries < kMaxNodes && write(claim_.get(), "", 1) == 1; ++tries) {
    self_.node = 1 + (lseek(claim_.get(), 0, SEEK_CUR) - 1) % (kMaxNodes - 1);
    struct flock lock = {F_WRLCK, SEEK_SET, self_.node, 1, 0};
    if (fcntl(claim_.get(), F_OFD_SETLK, &lock) == 0) return;
  }
  throw Refusal{ENOMEM, "no node number is free"};
}

std::string Fabric::socketPath(uint32_t node) const { return directory_ + "/" + std::to_string(node); }

void Fabric::watch(int operation, int fd, uint32_t events) const {
  epoll_event event{events, {.fd = fd}};
  if (epoll_ctl(poller_.get(), operation, fd, &event) != 0) fatal("epoll_ctl: %m");
}

Fabric::Link& Fabric::addLink(Fd socket) {
  watch(EPOLL_CTL_ADD, socket.get(), EPOLLIN);
  Link& link = links_[socket.get()];
  link.socket = std::move(socket);
  return link;
}

Fabric::Link* Fabric::linkTo(uint32_t node) {
  if (node == self_.node) return &self_;
  if (auto found = dialled_.find(node); found != dialled_.end()) return found->second;
  Fd connection(socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0));
  if (!withAddress(connect, connection, socketPath(node))) return nullptr;
  Link& link = addLink(std::move(connection));
  link.node = node;
  link.dialled = true;
  return dialled_[node] = &link;
}

// False at the end of the stream.
bool Fabric::fill(Link& link) {
  ssize_t size = recv(link.socket.get(), buffer_.data(), buffer_.size(), 0);
  if (size > 0) link.input.insert(link.input.end(), buffer_.begin(), buffer_.begin() + size);
  return size > 0 || (size < 0 && errno == EAGAIN);
}

void Fabric::deliver(Link& link, Receiver& receiver) {
  Bytes rest = link.input;
  while (rest.size() >= sizeof(Packet)) {
    auto packet = load<Packet>(rest.data());
    if (rest.size() < sizeof(Packet) + packet.payloadBytes) break;
    if (link.node == 0) link.node = nodeOf(packet.source);
    receiver.onPacket(packet, rest.subspan(sizeof(Packet), packet.payloadBytes), link);
    rest = rest.subspan(sizeof(Packet) + packet.payloadBytes);
  }
  link.input.erase(link.input.begin(), link.input.end() - rest.size());
}

bool Fabric::receive(Receiver& receiver) {
  bool any = !self_.output.empty();
  // Twice, so that requests within this process are answered in the same step.
  for (int pass = 0; pass < 2; ++pass) {
    std::swap(self_.input, self_.output);
    deliver(self_, receiver);
  }
  epoll_event events[64];
  int count = epoll_wait(poller_.get(), events, std::size(events), 0);
  for (int i = 0; i < count; ++i) {
    int fd = events[i].data.fd;
    any = true;
    if (fd == waker_.get()) {
      eventfd_t ignored = 0;
      eventfd_read(fd, &ignored);
    } else if (fd == listener_.get()) {
      callersWaiting_ = true;
    } else if (Link& link = links_.at(fd); fill(link)) {
      deliver(link, receiver);
    } else {
      watch(EPOLL_CTL_DEL, fd, 0);
      if (link.dialled) dialled_.erase(link.node);
      receiver.onLinkLost(link);
      links_.erase(fd);
    }
  }
  if (callersWaiting_) {
    while (Fd accepted{accept4(listener_.get(), nullptr, nullptr, kSocketFlags)})
      addLink(std::move(accepted));
    callersWaiting_ = errno != EAGAIN;  // Out of descriptors, perhaps.
  }
  return any;
}

void Fabric::flush() {
  for (auto& [fd, link] : links_) {
    if (link.output.empty()) continue;
    ssize_t sent = ::send(fd, link.output.data(), link.output.size(), MSG_NOSIGNAL);
    // A broken link is closed when its input ends, since answers may still be waiting there.
    if (sent < 0) sent = errno == EPIPE || errno == ECONNRESET ? std::ssize(link.output) : 0;
    link.output.erase(link.output.begin(), link.output.begin() + sent);
    if (link.awaitingRoom == link.output.empty()) {
      link.awaitingRoom = !link.awaitingRoom;
      watch(EPOLL_CTL_MOD, fd, link.awaitingRoom ? EPOLLIN | EPOLLOUT : EPOLLIN);
    }
  }
}

void Fabric::wait(std::chrono::nanoseconds limit) const {
  pollfd poller{poller_.get(), POLLIN, 0};
  timespec timeout{limit.count() / 1'000'000'000, limit.count() % 1'000'000'000};
  ppoll(&poller, 1, &timeout, nullptr);
}

void Fabric::wake() const { eventfd_write(waker_.get(), 1); }

void Fabric::abandon() {
  dialled_.clear();
  links_.clear();
  for (Fd* fd : {&claim_, &poller_, &waker_, &listener_}) *fd = Fd();
}

}  // namespace nic
