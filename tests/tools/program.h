// Runs the built programs. Every wait is for a condition, and throws after a generous time.
#pragma once

#include <errand/rpc/node.h>

#include <sys/types.h>

#include <boost/test/unit_test.hpp>

#include <string>
#include <vector>

namespace errand::test {

using Words = std::vector<std::string>;

struct Outcome {
  /// As a shell gives it: 128 more than the signal, if one ended the program.
  int status = -1;
  std::string out;
  std::string err;

  Words lines() const;
  /// Whether it ended with this status, and stdout (for 0) or else stderr has a match for `pattern`.
  boost::test_tools::assertion_result is(int wanted, const std::string& pattern) const;
};

bool matches(const std::string& text, const std::string& pattern);

class Program {
 public:
  /// A relative program is in the build's bin folder. It sees no ERRAND_* variables but `environment`'s.
  explicit Program(Words command, Words environment = {});
  Program(const Program&) = delete;
  /// Kills it, and whatever it has started.
  ~Program();

  /// The first match for the group in `pattern`, once there is one.
  std::string awaitOut(const std::string& pattern) { return await(outcome_.out, pattern); }
  std::string awaitErr(const std::string& pattern) { return await(outcome_.err, pattern); }
  /// Forgets what it has printed so far.
  void discardOut();
  /// From the first line of a server.
  std::string address() { return awaitOut("^listening on ([^\n]+)\n"); }

  void signal(int number) const;
  /// Returns once it has stopped.
  void freeze() const;
  /// Waits until it, and all that it has started, have ended. Meanwhile runs `node`, if there is one.
  Outcome finish(Node* node = nullptr);

 private:
  std::string await(const std::string& text, const std::string& pattern);
  /// False once both outputs have ended.
  bool readSome(TimePoint since, Node* node);

  pid_t pid_;
  int pipes_[2];
  Outcome outcome_;
};

inline Outcome run(Words command, Words environment = {}) {
  return Program(std::move(command), std::move(environment)).finish();
}

/// Over TCP a large value moves only while its sender runs, so a test can hold a call in flight.
inline Options overTcp() {
  Options options;
  options.transports = "tcp";
  options.readEnvironment = false;
  return options;
}

}  // namespace errand::test
