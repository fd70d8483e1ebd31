#define BOOST_TEST_MODULE tools
#include "program.h"

#include <fcntl.h>
#include <poll.h>
#include <regex.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <sstream>

namespace errand::test {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kPatience = std::chrono::seconds(90);

/// The first group, or nothing if there is no match. Patterns are POSIX extended ones.
std::optional<std::string> search(const std::string& text, const std::string& pattern) {
  regex_t compiled;
  if (regcomp(&compiled, pattern.c_str(), REG_EXTENDED) != 0) throw std::runtime_error("bad " + pattern);
  regmatch_t groups[2];
  const bool found = regexec(&compiled, text.c_str(), 2, groups, 0) == 0;
  regfree(&compiled);
  if (!found) return std::nullopt;
  return groups[1].rm_so < 0 ? "" : text.substr(groups[1].rm_so, groups[1].rm_eo - groups[1].rm_so);
}

std::vector<char*> pointersTo(Words& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

bool matches(const std::string& text, const std::string& pattern) {
  return search(text, pattern).has_value();
}

Words Outcome::lines() const {
  Words all;
  std::istringstream stream(out);
  for (std::string line; std::getline(stream, line);) all.push_back(line);
  return all;
}

boost::test_tools::assertion_result Outcome::is(int wanted, const std::string& pattern) const {
  boost::test_tools::assertion_result result(status == wanted && matches(wanted == 0 ? out : err, pattern));
  result.message() << "\nwanted " << wanted << " and /" << pattern << "/, got " << status << "\nstdout:\n"
                   << out << "stderr:\n"
                   << err;
  return result;
}

Program::Program(Words command, Words environment) {
  if (!command[0].starts_with('/')) command[0] = BIN_DIR "/" + command[0];
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("ERRAND_")) environment.emplace_back(*entry);
  }
  int out[2], err[2];
  BOOST_REQUIRE(pipe2(out, O_CLOEXEC) == 0 && pipe2(err, O_CLOEXEC) == 0);
  pid_ = fork();
  if (pid_ == 0) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    // A shell has its background jobs ignore this.
    ::signal(SIGINT, SIG_DFL);
    dup2(out[1], STDOUT_FILENO);
    dup2(err[1], STDERR_FILENO);
    execve(command[0].c_str(), pointersTo(command).data(), pointersTo(environment).data());
    _exit(127);
  }
  BOOST_REQUIRE(pid_ > 0);
  setpgid(pid_, pid_);
  close(out[1]);
  close(err[1]);
  pipes_[0] = out[0];
  pipes_[1] = err[0];
}

Program::~Program() {
  if (outcome_.status < 0) {
    kill(-pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  for (const int pipe : pipes_) {
    if (pipe >= 0) close(pipe);
  }
}

void Program::discardOut() {
  for (pollfd out{pipes_[0], POLLIN, 0}; poll(&out, 1, 0) == 1 && pipes_[0] >= 0;)
    readSome(Clock::now(), nullptr);
  outcome_.out.clear();
}

void Program::signal(int number) const { BOOST_REQUIRE(kill(pid_, number) == 0); }

void Program::freeze() const {
  signal(SIGSTOP);
  int status = 0;
  BOOST_REQUIRE(waitpid(pid_, &status, WUNTRACED) == pid_ && WIFSTOPPED(status));
}

bool Program::readSome(TimePoint since, Node* node) {
  if (Clock::now() - since > kPatience)
    throw std::runtime_error("gave up waiting, with this output:\n" + outcome_.out + outcome_.err);
  if (node != nullptr) node->progress();
  pollfd watched[] = {
      {pipes_[0], POLLIN, 0}, {pipes_[1], POLLIN, 0}, {node != nullptr ? node->descriptor() : -1, POLLIN, 0}};
  poll(watched, std::size(watched), node == nullptr || node->arm() ? 1000 : 0);
  for (const int i : {0, 1}) {
    if (watched[i].revents == 0) continue;
    char part[4096];
    const ssize_t got = read(pipes_[i], part, sizeof part);
    if (got > 0) {
      (i == 0 ? outcome_.out : outcome_.err).append(part, got);
    } else {
      close(std::exchange(pipes_[i], -1));
    }
  }
  return pipes_[0] >= 0 || pipes_[1] >= 0;
}

std::string Program::await(const std::string& text, const std::string& pattern) {
  const TimePoint start = Clock::now();
  for (bool more = true;; more = readSome(start, nullptr)) {
    if (const auto found = search(text, pattern)) return *found;
    if (!more) throw std::runtime_error("no /" + pattern + "/ in:\n" + outcome_.out + outcome_.err);
  }
}

Outcome Program::finish(Node* node) {
  for (const TimePoint start = Clock::now(); readSome(start, node);) {
  }
  int status = 0;
  BOOST_REQUIRE(waitpid(pid_, &status, 0) == pid_);
  outcome_.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return outcome_;
}

}  // namespace errand::test
