#pragma once

#include <string>

namespace errand::cli {

/// Builds JSON that is safe for a terminal. Cap'n Proto's codec lets through C1 controls and broken UTF-8.
class JsonWriter {
 public:
  enum class Style { OneLine, Indented };
  explicit JsonWriter(Style style = Style::OneLine) : indented_(style == Style::Indented) {}

  /// Takes `{` or `[`, and then `}` or `]`.
  JsonWriter& open(char bracket);
  JsonWriter& close(char bracket);
  JsonWriter& key(std::string_view name);
  JsonWriter& string(std::string_view text);
  /// A value that is JSON already.
  JsonWriter& raw(std::string_view json);

  /// To stdout, with a newline.
  void print() const;

 private:
  void newLine();

  const bool indented_;
  std::string text_;
  size_t depth_ = 0;
  bool afterKey_ = false;
  bool afterValue_ = false;
};

}  // namespace errand::cli
