#pragma once

#include <errand/transport/memory/buffer.h>

#include <string>

namespace errand::cli {

/// All of a file, or of stdin for "-". A regular file is mapped.
SharedBuffer readFile(const std::string& path);

/// A file that is replaced whole or not at all. A device or a pipe is just written to.
class OutputFile {
 public:
  /// Throws if it is clear already that `write` would fail.
  explicit OutputFile(std::string path);

  const std::string& path() const { return path_; }
  /// Where it is, past any symbolic links. Empty for a device or a pipe.
  const std::string& target() const { return target_; }
  void write(Bytes bytes) const;

 private:
  const std::string path_;
  std::string target_;
};

}  // namespace errand::cli
