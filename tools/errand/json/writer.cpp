#include "json/writer.h"

#include <errand/transport/base/text.h>

#include <kj/encoding.h>

#include <cstdio>

namespace errand::cli {
namespace {

/// Appends the first character of `text`, and returns how many bytes that was.
size_t appendEscaped(std::string& to, std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (const size_t special = std::string_view("\"\\\n\r\t").find(text[0]); special != text.npos) {
    to.append({'\\', "\"\\nrt"[special]});
    return 1;
  }
  const std::string_view character = text.substr(0, lead < 0xc0 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4);
  if ((lead >= ' ' && lead <= '~') || detail::printable(character) == character) {
    to += character;
    return character.size();
  }
  const auto units = kj::encodeUtf16(kj::arrayPtr(character.data(), character.size()));
  const bool sound = !units.hadErrors && units.size() == 1;
  to += "\\u" + detail::formatHex(sound ? units[0] : 0xfffd, 4);
  return sound ? character.size() : 1;
}

}  // namespace

void JsonWriter::newLine() {
  if (indented_) text_.append("\n").append(2 * depth_, ' ');
}

JsonWriter& JsonWriter::raw(std::string_view json) {
  constexpr size_t kMaxBytes = 1 << 30;
  if (text_.size() > kMaxBytes)
    throw Exception(detail::tooLarge(text_.size(), "what can be printed", kMaxBytes));
  if (afterValue_) text_ += ',';
  if (!afterKey_ && depth_ > 0) newLine();
  text_ += json;
  afterKey_ = false;
  afterValue_ = true;
  return *this;
}

JsonWriter& JsonWriter::open(char bracket) {
  raw({&bracket, 1});
  ++depth_;
  afterValue_ = false;
  return *this;
}

JsonWriter& JsonWriter::close(char bracket) {
  --depth_;
  if (afterValue_) newLine();
  text_ += bracket;
  afterValue_ = true;
  return *this;
}

JsonWriter& JsonWriter::string(std::string_view text) {
  raw("\"");
  while (!text.empty()) text.remove_prefix(appendEscaped(text_, text));
  text_ += '"';
  return *this;
}

JsonWriter& JsonWriter::key(std::string_view name) {
  string(name);
  text_ += indented_ ? ": " : ":";
  afterKey_ = true;
  afterValue_ = false;
  return *this;
}

void JsonWriter::print() const { puts(text_.c_str()); }

}  // namespace errand::cli
