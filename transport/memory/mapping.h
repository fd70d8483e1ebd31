#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/fd.h>
#include <errand/transport/base/types.h>

#include <sys/types.h>

#include <atomic>
#include <utility>

namespace errand::detail {

size_t pageBytes();

/// Owns mapped pages.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})), process_(other.process_) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(process_, other.process_);
    return *this;
  }
  ~Mapping();

  /// Private, zeroed pages.
  static Result<Mapping> anonymous(size_t sizeBytes);
  /// The same, but committed only as they are touched, even under mlockall, and kept from forked children.
  static Result<Mapping> onDemand(size_t sizeBytes);
  /// A shared view of a file. A forked child does not inherit it, and so cannot scribble on it.
  static Result<Mapping> shared(const Fd& file, size_t sizeBytes, bool writable);
  /// The same with no access, which mlockall does not commit.
  static Result<Mapping> inaccessible(const Fd& file, size_t sizeBytes);

  /// Unmaps all but the first `sizeBytes`, which are whole pages.
  void shrink(size_t sizeBytes);
  /// Leaves the range vacant in forked children.
  Status keepFromChildren();

  std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }

 private:
  /// Anonymous, if `file` is not open.
  static Result<Mapping> reserve(const Fd& file, size_t sizeBytes);

  MutableBytes bytes_;
  int process_ = 0;  // The only process that has the pages, or 0.
};

/// A memfd whose size can never change, so that no holder can make another fault.
Result<Fd> createSealedFile(const char* name, size_t sizeBytes);
/// The size of a file from a peer, provided that it is a memfd that cannot shrink.
Result<size_t> sealedFileSize(const Fd& file);
/// Backs a range with memory now, so that a shortage is an error here and not a SIGBUS later.
Status reserveFileRange(const Fd& file, size_t offset, size_t sizeBytes);

/// Tells the process that made it from that one's forked children.
class ProcessMark : Immovable {
 public:
  /// `value` must not be 0. Throws if no page can be had.
  explicit ProcessMark(uint64_t value);

  /// A word that no forked child inherits. Only for the process that made it.
  const uint64_t& value() const { return *reinterpret_cast<const uint64_t*>(page_.data()); }
  /// One load, wherever the kernel has MADV_WIPEONFORK. Any thread may ask.
  bool inForkedChild() const { return __builtin_expect(*wiped_ == 0, 0) && isAnotherProcess(); }

 private:
  [[gnu::cold, gnu::noinline]] bool isAnotherProcess() const noexcept;

  /// `value()` if a fork wipes that, or else `zero_`.
  const uint64_t* wiped_ = &zero_;
  const uint64_t zero_ = 0;
  Mapping page_;
  const pid_t process_;
  /// The CPU clock of the last thread that was found to be in `process_`.
  mutable std::atomic<clockid_t> knownThread_ = 0;
};

}  // namespace errand::detail
