#include <support/own_process.h>

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <system_error>

// UBSan checks a pointer by writing to a new pipe, and would take a shortage of descriptors for a bad
// pointer.
extern "C" int pipe(int ends[2]) noexcept {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit lifted{limit.rlim_max, limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &lifted);
  const int result = pipe2(ends, 0);
  setrlimit(RLIMIT_NOFILE, &limit);
  return result;
}

namespace errand::test {
namespace {

void addFilter(std::span<sock_filter> code) {
  const sock_fprog program{static_cast<unsigned short>(code.size()), code.data()};
  requireCall(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0, "PR_SET_NO_NEW_PRIVS");
  requireCall(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0, "PR_SET_SECCOMP");
}

}  // namespace

void require(bool holds, const std::string& complaint) {
  if (!holds) throw std::runtime_error(complaint);
}

void requireCall(bool succeeded, const char* call) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

std::string contentsOf(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::map<int, std::string> openDescriptors() {
  std::map<int, std::string> all;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    // Another thread may have closed it since.
    std::error_code gone;
    const std::string target = std::filesystem::read_symlink(entry, gone);
    if (!gone && !target.starts_with("/proc/")) all[std::stoi(entry.path().filename())] = target;
  }
  return all;
}

size_t committedBytes() {
  const std::string status = contentsOf("/proc/self/status");
  size_t total = std::stoull(status.substr(status.find("RssAnon:") + 8)) * 1024;
  for (const auto& [descriptor, target] : openDescriptors()) {
    struct stat file {};
    if (target.starts_with("/memfd:") && fstat(descriptor, &file) == 0) total += file.st_blocks * 512;
  }
  return total;
}

DescriptorShortage::DescriptorShortage(size_t spare) {
  getrlimit(RLIMIT_NOFILE, &before_);
  rlimit lowered{0, before_.rlim_max};
  for (size_t vacant = 0; vacant < spare; ++lowered.rlim_cur) {
    vacant += fcntl(static_cast<int>(lowered.rlim_cur), F_GETFD) < 0 ? 1 : 0;
  }
  // `poll` takes no more descriptors than the limit, and the standard three are open.
  lowered.rlim_cur = std::max<rlim_t>(lowered.rlim_cur, 3);
  requireCall(setrlimit(RLIMIT_NOFILE, &lowered) == 0, "setrlimit");
}

DescriptorShortage::~DescriptorShortage() { setrlimit(RLIMIT_NOFILE, &before_); }

void refuseSystemCall(unsigned number, int errnoValue) {
  sock_filter code[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
                        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | static_cast<unsigned>(errnoValue)),
                        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  addFilter(code);
}

void refuseAdvice(unsigned advice, int errnoValue) {
  sock_filter code[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_madvise, 0, 3),
                        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
                        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, advice, 0, 1),
                        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | static_cast<unsigned>(errnoValue)),
                        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  addFilter(code);
}

size_t arenaBytes() {
  size_t total = 0;
  for (const auto& [number, target] : openDescriptors()) {
    struct stat facts {};
    if (target.starts_with("/memfd:errand-buffers") && fstat(number, &facts) == 0)
      total += facts.st_blocks * 512;
  }
  return total;
}

}  // namespace errand::test
