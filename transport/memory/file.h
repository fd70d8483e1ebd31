#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/types.h>

#include <memory>
#include <string>

namespace errand {

struct FileRange;
namespace detail {
class Fd;
}  // namespace detail

/// An open file whose ranges can be the source or the destination of a bulk field. Copies refer to the same
/// one, which stays open while a transfer uses it. Opening and `size` block, as they do anywhere.
class BulkFile {
 public:
  enum class Mode : uint8_t {
    Read,
    Update,  ///< For reading and writing. It is made if need be, for its owner alone, and never truncated.
  };

  static Result<BulkFile> open(const std::string& path, Mode mode = Mode::Read);
  /// Duplicates the descriptor of a regular file or a block device. It must have neither O_APPEND nor
  /// O_DIRECT, with which a write could not go where it is told.
  static Result<BulkFile> duplicate(int descriptor);

  int descriptor() const;
  Result<uint64_t> size() const;
  /// Writing past the end makes the file longer, and reading there fails the transfer.
  FileRange range(uint64_t offset, uint64_t sizeBytes) const;

 private:
  explicit BulkFile(std::shared_ptr<const detail::Fd> file) : file_(std::move(file)) {}
  static Result<BulkFile> adopt(detail::Fd file);

  std::shared_ptr<const detail::Fd> file_;
};

struct FileRange {
  // Not an aggregate, which g++ 12 would destroy twice within `co_await`.
  FileRange(BulkFile of, uint64_t from, uint64_t size) : file(std::move(of)), offset(from), sizeBytes(size) {}

  BulkFile file;
  uint64_t offset;
  uint64_t sizeBytes;
};

namespace detail {
/// These block. Their errors go to peers, and so name no path.
Status readFile(const BulkFile& file, uint64_t offset, MutableBytes into);
Status writeFile(const BulkFile& file, uint64_t offset, Bytes from);
}  // namespace detail

}  // namespace errand
