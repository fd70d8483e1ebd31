#pragma once

#include <string>
#include <vector>

namespace errand::cli {

/// Columns of text that may have come from a peer.
class Table {
 public:
  /// A heading that starts with `>` is that of a column aligned to the right.
  explicit Table(std::vector<std::string> headings);

  void add(std::vector<std::string> cells);
  size_t size() const { return rows_.size() - 1; }
  /// The headings and the first `maxRows`, and then how many are left out.
  std::string text(size_t maxRows = SIZE_MAX) const;

 private:
  std::vector<bool> toTheRight_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace errand::cli
