// The method that all peers share: a server process on CPU 0, the client on CPU 1, a set time for each
// figure, and a `NAME FIGURE VALUE` line for each result.
#pragma once

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <string_view>
#include <vector>

namespace peers {

constexpr size_t kSmallBytes = 64;
constexpr size_t kBulkBytes = 4 << 20;
constexpr int kCallsInFlight = 128;
/// For each figure. It is a peer's first argument.
inline double measureSeconds = 0;

/// Ends the process: after any failure the figures would mean nothing.
[[noreturn]] inline void fail(const char* what, const char* why) {
  fprintf(stderr, "%s: %s: %s\n", program_invocation_short_name, what, why);
  _exit(1);
}

/// Reads `SECONDS [WHAT]`, and returns WHAT or "".
inline std::string_view readArguments(int argc, char** argv) {
  if (argc == 2 || argc == 3) measureSeconds = strtod(argv[1], nullptr);
  if (!(measureSeconds > 0))
    fail("usage", "give the seconds for each figure, and then what to measure, if any");
  return argc == 3 ? argv[2] : "";
}

/// Returns the result of a system call, unless it reports an error.
template <class Result>
Result checked(Result result, const char* call) {
  if (result < 0) fail(call, strerror(errno));
  return result;
}

/// Fails unless a system call moved all of its bytes.
inline void checkMoved(ssize_t result, size_t sizeBytes, const char* call) {
  if (static_cast<size_t>(checked(result, call)) != sizeBytes) fail(call, "short transfer");
}

inline double nowSeconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline void pinTo(int cpu) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  checked(sched_setaffinity(0, sizeof cpus, &cpus), "pinning to CPUs 0 and 1");
}

/// A forked server, killed when this object or its process ends.
class Server {
 public:
  /// What the server calls once it can be used, with its port if it chose one.
  struct Ready {
    int pipe;
    void operator()(int port = 0) const { checkMoved(write(pipe, &port, sizeof port), sizeof port, "write"); }
  };

  /// Runs `serve(ready)` in the child, and returns once that has called `ready`.
  template <class Serve>
  explicit Server(Serve serve) {
    int ends[2];
    checked(pipe(ends), "pipe");
    pid_ = checked(fork(), "fork");
    if (pid_ == 0) {
      checked(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
      pinTo(0);
      serve(Ready{ends[1]});
      _exit(0);
    }
    pinTo(1);
    checked(close(ends[1]), "close");
    if (checked(read(ends[0], &port_, sizeof port_), "read") == 0) fail("the server", "did not start");
    checked(close(ends[0]), "close");
  }

  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  ~Server() {
    checked(kill(pid_, SIGKILL), "kill");
    checked(waitpid(pid_, nullptr, 0), "waitpid");
  }

  pid_t pid() const { return pid_; }
  int port() const { return port_; }

 private:
  pid_t pid_;
  int port_ = 0;
};

inline void report(const char* name, const char* figure, double value) {
  checked(printf("%s %s %.3f\n", name, figure, value), "printf");
  checked(fflush(stdout), "fflush");
}

/// Times `batch` round trips a sample, so that the clock's own cost stays out of short ones.
template <class Call>
void measureLatency(const char* name, Call call, int batch = 1) {
  for (double end = nowSeconds() + measureSeconds / 5; nowSeconds() < end;) call();
  std::vector<double> samples;
  const double end = nowSeconds() + measureSeconds;
  for (double start = nowSeconds(); start < end; start = nowSeconds()) {
    for (int i = 0; i < batch; ++i) call();
    samples.push_back((nowSeconds() - start) / batch);
  }
  if (samples.empty()) fail(name, "the process was stalled for the whole measurement");
  std::sort(samples.begin(), samples.end());
  report(name, "rtt_p50_us", samples[samples.size() / 2] * 1e6);
  report(name, "rtt_mean_us",
         std::reduce(samples.begin(), samples.end()) / static_cast<double>(samples.size()) * 1e6);
}

/// Returns how many times a second `step` runs.
template <class Step>
double stepsPerSecond(Step step) {
  double steps = 0;
  const double start = nowSeconds();
  for (; nowSeconds() < start + measureSeconds; ++steps) step();
  return steps / (nowSeconds() - start);
}

/// `call` moves kBulkBytes one way.
template <class Call>
void measureBandwidth(const char* name, Call call) {
  call();
  report(name, "bulk_GBps", stepsPerSecond(call) * kBulkBytes / 1e9);
}

}  // namespace peers
