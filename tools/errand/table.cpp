#include "table.h"

#include "text.h"

namespace errand::cli {

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    toTheRight_.push_back(heading.starts_with('>'));
    if (toTheRight_.back()) heading.erase(0, 1);
  }
  rows_.push_back(std::move(headings));
}

void Table::add(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = cell.empty() ? "-" : printable(cell, 300);
  rows_.push_back(std::move(cells));
}

std::string Table::text(size_t maxRows) const {
  const std::span shown(rows_.data(), 1 + std::min(size(), maxRows));
  std::vector<size_t> widths(toTheRight_.size());
  for (const auto& row : shown) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : shown) {
    for (size_t i = 0; i < row.size(); ++i) {
      const bool last = i + 1 == row.size();
      const std::string padding(last && !toTheRight_[i] ? 0 : widths[i] - row[i].size(), ' ');
      text.append(toTheRight_[i] ? padding + row[i] : row[i] + padding).append(last ? "\n" : "  ");
    }
  }
  return size() > maxRows ? concat(text, "and ", size() - maxRows, " more\n") : text;
}

}  // namespace errand::cli
