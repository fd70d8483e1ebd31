#include <errand/transport/memory/file.h>

#include <errand/transport/base/fd.h>
#include <errand/transport/base/text.h>

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace errand {

using namespace detail;

Result<BulkFile> BulkFile::open(const std::string& path, Mode mode) {
  // Without O_NONBLOCK, a FIFO would hang here before it could be refused.
  const int flags = (mode == Mode::Read ? O_RDONLY : O_RDWR | O_CREAT) | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
  Fd file = openDescriptor([&] { return ::open(path.c_str(), flags, 0600); });
  if (!file) return systemError(concat("opening ", printable(path)), errno);
  Result<BulkFile> opened = adopt(std::move(file));
  return opened ? opened : opened.error().withContext(concat("opening ", printable(path)));
}

Result<BulkFile> BulkFile::duplicate(int descriptor) {
  Fd file = openDescriptor([&] { return fcntl(descriptor, F_DUPFD_CLOEXEC, 0); });
  if (!file) return systemError("duplicating a descriptor", errno);
  return adopt(std::move(file));
}

Result<BulkFile> BulkFile::adopt(Fd file) {
  struct stat facts {};
  if (fstat(file.get(), &facts) != 0) return systemError("fstat", errno);
  if (!S_ISREG(facts.st_mode) && !S_ISBLK(facts.st_mode))
    return Error(ErrorCode::InvalidArgument, "it is neither a regular file nor a block device");
  if ((fcntl(file.get(), F_GETFL) & (O_APPEND | O_DIRECT)) != 0)
    return Error(ErrorCode::InvalidArgument, "the file was opened with O_APPEND or O_DIRECT");
  return BulkFile(std::make_shared<const Fd>(std::move(file)));
}

int BulkFile::descriptor() const { return file_->get(); }

Result<uint64_t> BulkFile::size() const {
  struct stat facts {};
  if (fstat(descriptor(), &facts) != 0) return systemError("fstat", errno);
  auto sizeBytes = static_cast<uint64_t>(facts.st_size);
  if (S_ISBLK(facts.st_mode) && ioctl(descriptor(), BLKGETSIZE64, &sizeBytes) != 0)
    return systemError("asking for the device's size", errno);
  return sizeBytes;
}

FileRange BulkFile::range(uint64_t offset, uint64_t sizeBytes) const { return {*this, offset, sizeBytes}; }

Status detail::readFile(const BulkFile& file, uint64_t offset, MutableBytes into) {
  while (!into.empty()) {
    const ssize_t got = pread(file.descriptor(), into.data(), into.size(), static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return Error(ErrorCode::Failed, systemError("reading the file", errno).message());
    if (got == 0) {
      return Error(ErrorCode::Failed,
                   concat("the range lies past the end of the file, which has no byte at offset ", offset));
    }
    offset += got;
    into = into.subspan(got);
  }
  return {};
}

Status detail::writeFile(const BulkFile& file, uint64_t offset, Bytes from) {
  while (!from.empty()) {
    const ssize_t taken = pwrite(file.descriptor(), from.data(), from.size(), static_cast<off_t>(offset));
    if (taken < 0 && errno == EINTR) continue;
    if (taken <= 0)
      return Error(ErrorCode::Failed, systemError("writing the file", taken < 0 ? errno : ENOSPC).message());
    offset += taken;
    from = from.subspan(taken);
  }
  return {};
}

}  // namespace errand
