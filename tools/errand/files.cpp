#include "files.h"

#include <fcntl.h>
#include <kj/io.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "text.h"

namespace errand::cli {
namespace {

Error fileError(ErrorCode code, std::string_view verb, const std::string& path, int errnoValue) {
  return {code, concat("cannot ", verb, " ", path, ": ", std::strerror(errnoValue))};
}

bool writeAll(int descriptor, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    bytes = bytes.subspan(std::max<ssize_t>(written, 0));
  }
  return true;
}

/// The permissions of the file that is there, or else those that a new one would get.
mode_t modeFor(const std::string& path) {
  struct stat existing {};
  if (stat(path.c_str(), &existing) == 0) return existing.st_mode & 0777;
  const mode_t mask = umask(0);
  umask(mask);
  return 0666 & ~mask;
}

/// Returns an errno, or 0.
int replaceFile(const std::string& path, Bytes bytes) {
  // A signal waits, since it would leave the temporary file behind.
  sigset_t all, before;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &before);
  std::string temporary = std::filesystem::path(path).replace_filename(".errand-XXXXXX");
  const kj::AutoCloseFd file(mkostemp(temporary.data(), O_CLOEXEC));
  const bool replaced = file.get() >= 0 && writeAll(file.get(), bytes) &&
                        fchmod(file.get(), modeFor(path)) == 0 && fsync(file.get()) == 0 &&
                        rename(temporary.c_str(), path.c_str()) == 0;
  const int problem = replaced ? 0 : errno;
  if (file.get() >= 0 && !replaced) unlink(temporary.c_str());
  sigprocmask(SIG_SETMASK, &before, nullptr);
  return problem;
}

}  // namespace

SharedBuffer readFile(const std::string& path) {
  const auto fail = [&] { throw Exception(fileError(ErrorCode::InvalidArgument, "read", path, errno)); };
  const kj::AutoCloseFd file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) fail();
  if (const size_t sizeBytes = status.st_size;
      S_ISREG(status.st_mode) && lseek(file.get(), 0, SEEK_CUR) == 0) {
    if (void* data = mmap(nullptr, sizeBytes, PROT_READ, MAP_PRIVATE, file.get(), 0); data != MAP_FAILED) {
      return {Bytes(static_cast<std::byte*>(data), sizeBytes),
              std::shared_ptr<void>(data, [sizeBytes](void* mapped) { munmap(mapped, sizeBytes); })};
    }
  }
  const auto contents = std::make_shared<std::string>();
  char part[1 << 16];
  for (ssize_t got; (got = read(file.get(), part, sizeof part)) != 0;) {
    if (got < 0 && errno != EINTR) fail();
    if (got > 0) contents->append(part, got);
  }
  return {textBytes(*contents), contents};
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  namespace fs = std::filesystem;
  const auto check = [&](int problem) {
    if (problem != 0) throw Exception(fileError(ErrorCode::InvalidArgument, "write", path_, problem));
  };
  std::error_code error;
  const fs::file_status status = fs::status(path_, error);
  if (fs::is_directory(status) || path_.ends_with('/')) check(EISDIR);
  if (fs::exists(status) && access(path_.c_str(), W_OK) != 0) check(errno);
  if (fs::exists(status) && !fs::is_regular_file(status)) return;
  const fs::path target = fs::weakly_canonical(fs::absolute(path_), error);
  check(error.value());
  if (access((target.parent_path() / ".").c_str(), W_OK | X_OK) != 0) check(errno);
  target_ = target;
}

void OutputFile::write(Bytes bytes) const {
  int problem = 0;
  if (!target_.empty()) {
    problem = replaceFile(target_, bytes);
  } else if (const kj::AutoCloseFd file(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
             file.get() < 0 || !writeAll(file.get(), bytes)) {
    problem = errno;
  }
  if (problem != 0) throw Exception(fileError(ErrorCode::Failed, "write", path_, problem));
}

}  // namespace errand::cli
