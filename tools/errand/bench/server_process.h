#pragma once

#include <sched.h>
#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string>

namespace errand::cli {

inline constexpr const char* kAnyLoopbackPort = "127.0.0.1:0";

/// A forked server, which is killed when this object goes or this process ends in any way. Meanwhile it has
/// the first CPU that this process may use, and this process the second, or the first as well.
class ServerProcess {
 public:
  /// What the server calls with its address, once it can be used.
  using Ready = std::function<void(const std::string& address)>;

  enum class Cpus : uint8_t { OneEach, Shared };

  /// Runs `serve` in the child, and returns once that is ready. Throws what it threw before then.
  explicit ServerProcess(const std::function<void(const Ready&)>& serve, Cpus cpus = Cpus::OneEach);
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;
  ~ServerProcess() { end(); }

  const std::string& address() const { return address_; }
  pid_t pid() const { return pid_; }

  /// Whether the two processes would have a CPU each.
  static bool canPin();

 private:
  void end();

  cpu_set_t allowedCpus_;
  pid_t pid_ = -1;
  std::string address_;
};

}  // namespace errand::cli
