// The limits of the machine itself: bare sockets, a bare cache line, bare copies.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <atomic>
#include <new>
#include <string_view>
#include <utility>

#include "certificate.h"
#include "harness.h"

namespace peers {
namespace {

constexpr size_t kPageBytes = 4096;

enum class Waiting { Spin, Sleep };

// Page-aligned: on Zen 3 the kernel's copy is several times slower into malloc's 16-byte offset.
// Kept until the process ends, so that every figure is taken on fresh pages.
char* filledPages(size_t sizeBytes, int fill) {
  void* pages = aligned_alloc(kPageBytes, (sizeBytes + kPageBytes - 1) / kPageBytes * kPageBytes);
  if (pages == nullptr) fail("aligned_alloc", strerror(errno));
  return static_cast<char*>(memset(pages, fill, sizeBytes));
}

/// One end of a TCP connection.
class Stream {
 public:
  Stream(int socket, Waiting waiting) : socket_(socket) {
    const int on = 1;
    checked(setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
    if (waiting == Waiting::Spin) return;
    poller_ = checked(epoll_create1(0), "epoll_create1");
    epoll_event event{EPOLLIN, {}};
    checked(epoll_ctl(poller_, EPOLL_CTL_ADD, socket_, &event), "epoll_ctl");
  }

  void write(const char* from, size_t sizeBytes) const {
    checkMoved(send(socket_, from, sizeBytes, 0), sizeBytes, "send");
  }

  void read(char* into, size_t sizeBytes) const {
    for (size_t doneBytes = 0; doneBytes < sizeBytes;) {
      epoll_event event;
      if (poller_ >= 0) checked(epoll_wait(poller_, &event, 1, -1), "epoll_wait");
      const ssize_t result = recv(socket_, into + doneBytes, sizeBytes - doneBytes, MSG_DONTWAIT);
      if (result < 0 && errno == EAGAIN) continue;
      if (result == 0) fail("recv", "the other side closed the connection");
      doneBytes += checked(result, "recv");
    }
  }

 private:
  int socket_;
  int poller_ = -1;
};

struct SocketPair {
  int client;
  int server;
};

SocketPair connectOverLoopback() {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const int listener = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
  checked(bind(listener, generic, length), "bind");
  checked(listen(listener, 1), "listen");
  checked(getsockname(listener, generic, &length), "getsockname");
  const int client = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
  checked(connect(client, generic, length), "connect");
  const int server = checked(accept(listener, nullptr, nullptr), "accept");
  checked(close(listener), "close");
  return {client, server};
}

/// Gives `measure` a call that sends a request to a server process and reads its reply.
template <class Measure>
void overTcp(Waiting waiting, size_t requestBytes, size_t replyBytes, Measure measure) {
  const SocketPair sockets = connectOverLoopback();
  char* buffer = filledPages(requestBytes, 1);
  const Server server([&](Server::Ready ready) {
    const Stream stream(sockets.server, waiting);
    ready();
    for (;;) {
      stream.read(buffer, requestBytes);
      stream.write(buffer, replyBytes);
    }
  });
  checked(close(sockets.server), "close");
  const Stream stream(sockets.client, waiting);
  measure([&] {
    stream.write(buffer, requestBytes);
    stream.read(buffer, replyBytes);
  });
}

void measureTcpLatency(const char* name, Waiting waiting) {
  overTcp(waiting, kSmallBytes, kSmallBytes, [&](auto call) { measureLatency(name, call); });
}

void measureTcpBandwidth() {
  overTcp(Waiting::Sleep, kBulkBytes, kSmallBytes, [](auto call) { measureBandwidth("floor-tcp", call); });
}

void measureTcpRate() {
  // All the calls in flight are echoed as one batch, each in a frame with room for headers.
  constexpr size_t kBatchBytes = kCallsInFlight * 128;
  overTcp(Waiting::Sleep, kBatchBytes, kBatchBytes,
          [](auto batch) { report("floor-tcp", "calls_per_s", stepsPerSecond(batch) * kCallsInFlight); });
}

/// A receiver that reads every byte answers with this.
uint64_t sumOf(const char* bytes, size_t sizeBytes) {
  const auto* words = reinterpret_cast<const uint64_t*>(bytes);
  return std::accumulate(words, words + sizeBytes / 8, uint64_t{0});
}

/// `send` moves that many bytes of ones, and returns the receiver's sum.
template <class Send>
void measureSummed(const char* name, size_t sizeBytes, Send send) {
  const auto call = [&] {
    if (send() != 0x0101010101010101 * (sizeBytes / 8))
      fail(name, "the bytes did not arrive as they were sent");
  };
  call();
  report(name, "bulk_GBps", stepsPerSecond(call) * static_cast<double>(sizeBytes) / 1e9);
}

void receiveAll(int socket, void* into, size_t sizeBytes) {
  checkMoved(recv(socket, into, sizeBytes, MSG_WAITALL), sizeBytes, "recv");
}

/// The relay has one CPU, and the two ends share the other.
void measureRelay() {
  constexpr size_t kSizeBytes = 1 << 30, kStepBytes = 512 << 10;
  const SocketPair first = connectOverLoopback(), second = connectOverLoopback();
  const Stream toRelay(first.client, Waiting::Spin);
  const Server relay([&](Server::Ready ready) {
    const Stream back(first.server, Waiting::Spin), on(second.client, Waiting::Spin);
    char* step = filledPages(kStepBytes, 0);
    for (ready();;) {
      for (size_t left = kSizeBytes, got = 0; left > 0; left -= got) {
        got = checked(recv(first.server, step, std::min(left, kStepBytes), 0), "recv");
        on.write(step, got);
      }
      receiveAll(second.client, step, sizeof(uint64_t));
      back.write(step, sizeof(uint64_t));
    }
  });
  const Server last([&](Server::Ready ready) {
    pinTo(1);
    const Stream back(second.server, Waiting::Spin);
    char* into = filledPages(kSizeBytes, 0);
    for (ready();;) {
      receiveAll(second.server, into, kSizeBytes);
      const uint64_t sum = sumOf(into, kSizeBytes);
      back.write(reinterpret_cast<const char*>(&sum), sizeof sum);
    }
  });
  const char* from = filledPages(kSizeBytes, 1);
  measureSummed("floor-relay", kSizeBytes, [&] {
    uint64_t sum = 0;
    toRelay.write(from, kSizeBytes);
    receiveAll(first.client, &sum, sizeof sum);
    return sum;
  });
}

/// One end of a connection under OpenSSL, with Errand's cipher and its read-ahead.
class TlsStream {
 public:
  TlsStream(int socket, const Certificate* own) : plain_(socket, Waiting::Spin) {
    SSL_CTX* context = SSL_CTX_new(TLS_method());
    SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, 64 << 10);
    if (own != nullptr) SSL_CTX_use_cert_and_key(context, own->certificate, own->key, nullptr, 1);
    ssl_ = SSL_new(context);
    SSL_set_fd(ssl_, socket);
    if ((own != nullptr ? SSL_accept(ssl_) : SSL_connect(ssl_)) != 1) fail("OpenSSL", "the handshake failed");
  }

  void write(const void* from, size_t sizeBytes) const {
    if (SSL_write_ex(ssl_, from, sizeBytes, &sizeBytes) != 1) fail("OpenSSL", "a write failed");
  }
  void read(void* into, size_t sizeBytes) const {
    for (size_t done = 0, got = 0; done < sizeBytes; done += got) {
      if (SSL_read_ex(ssl_, static_cast<char*>(into) + done, sizeBytes - done, &got) != 1)
        fail("OpenSSL", "a read failed");
    }
  }

 private:
  Stream plain_;
  SSL* ssl_;
};

void measureTls() {
  const SocketPair sockets = connectOverLoopback();
  char* buffer = filledPages(kBulkBytes, 1);
  const Server server([&](Server::Ready ready) {
    const Certificate own;
    ready();
    for (const TlsStream stream(sockets.server, &own);;) {
      stream.read(buffer, kBulkBytes);
      const uint64_t sum = sumOf(buffer, kBulkBytes);
      stream.write(&sum, sizeof sum);
    }
  });
  const TlsStream stream(sockets.client, nullptr);
  measureSummed("floor-tls", kBulkBytes, [&] {
    uint64_t sum = 0;
    stream.write(buffer, kBulkBytes);
    stream.read(&sum, sizeof sum);
    return sum;
  });
}

/// A flag's cache line followed by a payload's.
struct alignas(128) Slot {
  std::atomic<long> sequence;
  alignas(64) char payload[kSmallBytes];

  void put(const char* from, long number) {
    memcpy(payload, from, kSmallBytes);
    sequence.store(number, std::memory_order_release);
  }

  void take(char* into, long number) const {
    while (sequence.load(std::memory_order_acquire) != number) {
    }
    memcpy(into, payload, kSmallBytes);
  }
};

void measureSharedMemory() {
  struct Slots {
    Slot request;
    Slot reply;
  };
  void* page = mmap(nullptr, kPageBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) fail("mmap", strerror(errno));
  auto* slots = new (page) Slots{};
  static char message[kSmallBytes];

  const Server server([&](Server::Ready ready) {
    ready();
    for (long number = 1;; ++number) {
      slots->request.take(message, number);
      slots->reply.put(message, number);
    }
  });
  long number = 0;
  const auto call = [&] {
    slots->request.put(message, ++number);
    slots->reply.take(message, number);
  };
  measureLatency("floor-shm", call, 16);
}

void measureCopies() {
  char* from = filledPages(kBulkBytes, 1);
  char* to = filledPages(kBulkBytes, 2);
  measureBandwidth("floor-memcpy", [&] {
    memcpy(to, from, kBulkBytes);
    asm volatile("" ::: "memory");  // Nothing reads the copy, so the compiler could drop it.
  });

  const Server owner([&](Server::Ready ready) {
    memset(from, 3, kBulkBytes);  // Gives the child pages of its own.
    ready();
    pause();
  });
  const iovec local{to, kBulkBytes};
  const iovec remote{from, kBulkBytes};
  measureBandwidth("floor-cma", [&] {
    checkMoved(process_vm_readv(owner.pid(), &local, 1, &remote, 1, 0), kBulkBytes, "process_vm_readv");
  });
}

constexpr std::pair<std::string_view, void (*)()> kMeasures[] = {
    {"tcp-spin", [] { measureTcpLatency("floor-tcp-spin", Waiting::Spin); }},
    {"tcp-sleep", [] { measureTcpLatency("floor-tcp-sleep", Waiting::Sleep); }},
    {"tcp-bulk", measureTcpBandwidth},
    {"tcp-calls", measureTcpRate},
    {"relay", measureRelay},
    {"tls", measureTls},
    {"shm", measureSharedMemory},
    {"copies", measureCopies},
};

}  // namespace
}  // namespace peers

int main(int argc, char** argv) {
  const std::string_view wanted = peers::readArguments(argc, argv);
  for (const auto& [name, measure] : peers::kMeasures) {
    if (name != wanted) continue;
    measure();
    return 0;
  }
  peers::fail("usage", "name one of tcp-spin, tcp-sleep, tcp-bulk, tcp-calls, relay, tls, shm and copies");
}
