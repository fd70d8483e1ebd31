#include <support/child_process.h>

#include <support/own_process.h>

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <string_view>
#include <utility>

namespace errand::test {
namespace {

constexpr std::string_view kFlag = "--child-role";

}  // namespace

ChildRole::ChildRole(const char* name, Body body) noexcept
    : previous_(std::exchange(last, this)), name_(name), body_(body) {}

void ChildRole::exec() const {
  execl("/proc/self/exe", "child", kFlag.data(), name_, nullptr);
  _exit(127);
}

std::optional<int> ChildRole::play(int argc, char** argv) {
  if (argc < 3 || argv[1] != kFlag) return std::nullopt;
  const ChildRole* role = last;
  while (role != nullptr && std::string_view(role->name_) != argv[2]) role = role->previous_;
  try {
    if (role == nullptr) throw std::invalid_argument("there is no such role");
    role->body_(Arguments(argv + 3, argv + argc));
    return 0;
  } catch (const std::exception& exception) {
    say(std::string("failed: ") + exception.what());
    return 1;
  }
}

void say(const std::string& line) {
  const std::string text = line + "\n";
  requireCall(write(STDOUT_FILENO, text.data(), text.size()) == static_cast<ssize_t>(text.size()), "write");
}

void sleepAsOrphan(int descriptor) {
  pollfd watched[] = {{STDOUT_FILENO, 0, 0}, {descriptor, POLLIN, 0}};
  poll(watched, 2, -1);
  if (watched[0].revents != 0) _exit(0);
}

ChildProcess::ChildProcess(const ChildRole& role, const Arguments& arguments) {
  Arguments words{std::filesystem::read_symlink("/proc/self/exe"), std::string(kFlag), role.name()};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  int ends[2];
  requireCall(pipe2(ends, O_CLOEXEC) == 0, "pipe2");
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ == 0) {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent && dup2(ends[1], STDOUT_FILENO) >= 0 &&
        dup2(ends[1], STDERR_FILENO) >= 0) {
      execv(argv[0], argv.data());
    }
    _exit(127);
  }
  close(ends[1]);
  pipe_ = ends[0];
  requireCall(pid_ > 0 && fcntl(pipe_, F_SETFL, O_NONBLOCK) == 0, "starting a child");
}

ChildProcess::~ChildProcess() {
  kill();
  close(pipe_);
}

const std::string& ChildProcess::output() {
  char block[4096];
  for (ssize_t got = 0; (got = read(pipe_, block, sizeof block)) > 0;) output_.append(block, got);
  return output_;
}

std::optional<std::string> ChildProcess::said(const std::string& prefix) {
  const std::string& text = output();
  for (size_t start = 0, end = 0; (end = text.find('\n', start)) != text.npos; start = end + 1) {
    const std::string_view line(text.data() + start, end - start);
    if (line.starts_with(prefix)) return std::string(line.substr(prefix.size()));
  }
  return std::nullopt;
}

// Until it has been collected, its id cannot pass to another process.
void ChildProcess::signal(int number) {
  if (!ending_) requireCall(::kill(pid_, number) == 0, "kill");
}

void ChildProcess::collect(int options) {
  int status = 0;
  if (ending_ || waitpid(pid_, &status, options | WUNTRACED) != pid_) return;
  frozen_ = WIFSTOPPED(status);
  if (!frozen_) ending_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void ChildProcess::kill() {
  signal(SIGKILL);
  while (!ending_) collect(0);
}

void ChildProcess::freeze() {
  signal(SIGSTOP);
  while (!frozen_ && !ending_) collect(0);
}

void ChildProcess::thaw() {
  signal(SIGCONT);
  frozen_ = false;
}

bool ChildProcess::frozen() {
  collect(WNOHANG);
  return frozen_;
}

std::optional<int> ChildProcess::ending() {
  collect(WNOHANG);
  return ending_;
}

}  // namespace errand::test
