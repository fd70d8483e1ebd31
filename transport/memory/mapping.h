#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/fd.h>
#include <errand/transport/base/types.h>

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
  /// A shared view of a file. A forked child does not inherit it, and so cannot scribble on it.
  static Result<Mapping> shared(const Fd& file, size_t sizeBytes, bool writable);

  std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }

 private:
  MutableBytes bytes_;
  int process_ = 0;  // The only process that has the pages, or 0.
};

/// A memfd whose size can never change, so that no holder can make another fault.
Result<Fd> createSealedFile(const char* name, size_t sizeBytes);
/// The size of a file from a peer, provided that it is a memfd that cannot shrink.
Result<size_t> sealedFileSize(const Fd& file);
/// Backs a range with memory now, so that a shortage is an error here and not a SIGBUS later.
Status reserveFileRange(const Fd& file, size_t offset, size_t sizeBytes);

/// A word that a forked child reads as 0.
class ProcessMark {
 public:
  /// `value` must not be 0. Throws if no page can be had.
  explicit ProcessMark(uint64_t value);

  const uint64_t& value() const { return *reinterpret_cast<const uint64_t*>(page_.data()); }
  bool inForkedChild() const { return value() == 0; }

 private:
  Mapping page_;
};

}  // namespace errand::detail
