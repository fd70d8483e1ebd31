#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace errand::test {

using Arguments = std::vector<std::string>;

/// Something that this program can do as a child process. Define it at namespace scope. Boost.Test is not
/// running in the child: it reports with `say`, or fails by throwing.
class ChildRole {
 public:
  using Body = void (*)(const Arguments& arguments);
  ChildRole(const char* name, Body body) noexcept;

  const char* name() const { return name_; }

  /// Replaces this process by the program in this role.
  [[noreturn]] void exec() const;

  /// Call first in `main`. If this process is a child, plays its role and gives the exit status.
  static std::optional<int> play(int argc, char** argv);

 private:
  static inline const ChildRole* last = nullptr;
  const ChildRole* const previous_;
  const char* const name_;
  const Body body_;
};

/// Sends a line to the parent.
void say(const std::string& line);
/// For a process that a child has forked, and that outlives it: sleeps until `descriptor` is readable, and
/// exits once the test has let go of the child.
void sleepAsOrphan(int descriptor = -1);

/// This program again, in a role. It is killed when this goes, or when this process does.
class ChildProcess {
 public:
  explicit ChildProcess(const ChildRole& role, const Arguments& arguments = {});
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }

  /// All that it has written so far, to standard output and standard error. Does not block.
  const std::string& output();
  /// The rest of the first whole line that starts with `prefix`, if there is one yet.
  std::optional<std::string> said(const std::string& prefix);

  /// These two return once it has happened.
  void kill();
  void freeze();
  void thaw();
  void signal(int number);

  /// Also if it stopped itself.
  bool frozen();
  /// Once it has ended: its exit status, or 128 and the signal.
  std::optional<int> ending();

 private:
  void collect(int options);

  pid_t pid_ = 0;
  int pipe_ = -1;
  std::string output_;
  bool frozen_ = false;
  std::optional<int> ending_;
};

}  // namespace errand::test
