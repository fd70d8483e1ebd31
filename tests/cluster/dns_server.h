#pragma once

#include <errand/transport/base/fd.h>

#include <support/own_process.h>

#include <arpa/inet.h>
#include <poll.h>

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace errand::test {

/// Answers over UDP at port 53 of a loopback address, on a thread, as a function says.
class DnsServer {
 public:
  enum Type : uint16_t { kA = 1, kAaaa = 28, kSrv = 33 };
  enum Code : uint16_t { kNoError = 0, kServerFailure = 2, kNoSuchName = 3 };
  struct Answer {
    Code code = kNoError;
    std::vector<std::string> records{};
  };
  /// Nothing drops the query.
  using Zone = std::function<std::optional<Answer>(const std::string& name, uint16_t type)>;

  DnsServer(const char* host, Zone zone) : zone_(std::move(zone)) {
    sockaddr_in at{AF_INET, htons(53), {inet_addr(host)}, {}};
    requireCall(bind(socket_.get(), reinterpret_cast<sockaddr*>(&at), sizeof at) == 0, "bind");
    thread_ = std::thread([this] {
      for (pollfd watched{socket_.get(), POLLIN, 0}; !stopping_;) {
        if (poll(&watched, 1, 10) == 1) serve();
      }
    });
  }
  ~DnsServer() {
    stopping_ = true;
    thread_.join();
  }

  static std::string ip(const std::string& text) {
    const bool six = text.find(':') != text.npos;
    std::string bytes(six ? 16 : 4, '\0');
    inet_pton(six ? AF_INET6 : AF_INET, text.c_str(), bytes.data());
    return bytes;
  }
  /// The target is one label.
  static std::string srv(uint16_t priority, uint16_t weight, uint16_t port, const std::string& target) {
    return word(priority) + word(weight) + word(port) + static_cast<char>(target.size()) + target + '\0';
  }

 private:
  static std::string word(size_t value) { return {static_cast<char>(value >> 8), static_cast<char>(value)}; }

  void serve() {
    std::string query(512, '\0');
    sockaddr_in from{};
    socklen_t length = sizeof from;
    if (recvfrom(socket_.get(), query.data(), query.size(), 0, reinterpret_cast<sockaddr*>(&from), &length) <
        17)
      return;
    std::string name;
    size_t at = 12;
    for (; query[at] != 0; at += query[at] + 1)
      name += (name.empty() ? "" : ".") + query.substr(at + 1, query[at]);
    const auto type = static_cast<uint8_t>(query[at + 2]);
    const std::optional<Answer> answer = zone_(name, type);
    if (!answer) return;
    std::string reply = query.substr(0, 2) + word(0x8180 | answer->code) + word(1) +
                        word(answer->records.size()) + word(0) + word(0) + query.substr(12, at + 5 - 12);
    for (const std::string& record : answer->records)
      reply += word(0xc00c) + word(type) + word(1) + word(0) + word(5) + word(record.size()) + record;
    sendto(socket_.get(), reply.data(), reply.size(), 0, reinterpret_cast<sockaddr*>(&from), length);
  }

  const Zone zone_;
  const detail::Fd socket_{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace errand::test
