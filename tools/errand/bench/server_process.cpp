#include "bench/server_process.h"

#include <errand/transport/base/error.h>

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "text.h"

namespace errand::cli {
namespace {

// The child writes one of these, then its address or the reason that it has none, and closes the pipe.
constexpr char kStarted = '+';
constexpr char kFailed = '-';

template <class T>
T checked(T result, const char* action) {
  if (result < 0) throw Exception(ErrorCode::Failed, concat(action, ": ", std::strerror(errno)));
  return result;
}

cpu_set_t allowedCpus() {
  cpu_set_t cpus;
  checked(sched_getaffinity(0, sizeof cpus, &cpus), "finding the usable CPUs");
  return cpus;
}

void pin(const cpu_set_t& allowed, int rank) {
  if (CPU_COUNT(&allowed) < 2) return;
  int cpu = 0;
  while (!CPU_ISSET(cpu, &allowed) || rank-- > 0) ++cpu;
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(cpu, &one);
  checked(sched_setaffinity(0, sizeof one, &one), "pinning to a CPU");
}

[[noreturn]] void runChild(pid_t parent, const cpu_set_t& cpus, int pipe,
                           const std::function<void(const ServerProcess::Ready&)>& serve) {
  const auto tell = [&](const std::string& text) {
    if (write(pipe, text.data(), text.size()) < 0) _exit(1);
    close(pipe);
    pipe = -1;
  };
  try {
    checked(prctl(PR_SET_PDEATHSIG, SIGKILL), "tying the server's life to its parent's");
    // The parent may have died before that took effect.
    if (getppid() != parent) _exit(1);
    pin(cpus, 0);
    serve([&](const std::string& address) { tell(kStarted + address); });
  } catch (...) {
    const std::string message = currentError().message();
    if (pipe >= 0) {
      tell(kFailed + message);
    } else {
      fprintf(stderr, "errand: the server failed: %s\n", message.c_str());
    }
  }
  _exit(1);
}

std::string readAndClose(int pipe) {
  std::string text;
  char part[256];
  for (ssize_t got; (got = read(pipe, part, sizeof part)) > 0;) text.append(part, got);
  close(pipe);
  return text;
}

}  // namespace

ServerProcess::ServerProcess(const std::function<void(const Ready&)>& serve, Cpus cpus)
    : allowedCpus_(allowedCpus()) {
  int ends[2];
  checked(pipe(ends), "making a pipe");
  const pid_t parent = getpid();
  pid_ = checked(fork(), "starting the server");
  if (pid_ == 0) runChild(parent, allowedCpus_, ends[1], serve);
  try {
    close(ends[1]);
    const std::string word = readAndClose(ends[0]);
    if (word.empty()) throw Exception(ErrorCode::Failed, "the server died as it started");
    if (word[0] == kFailed) throw Exception(ErrorCode::Failed, "the server did not start: " + word.substr(1));
    address_ = word.substr(1);
    pin(allowedCpus_, cpus == Cpus::Shared ? 0 : 1);
  } catch (...) {
    end();
    throw;
  }
}

bool ServerProcess::canPin() {
  const cpu_set_t cpus = allowedCpus();
  return CPU_COUNT(&cpus) >= 2;
}

void ServerProcess::end() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  sched_setaffinity(0, sizeof allowedCpus_, &allowedCpus_);
}

}  // namespace errand::cli
