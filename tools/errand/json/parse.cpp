#include "json/parse.h"

#include <errand/transport/base/text.h>

#include <capnp/compat/json.h>
#include <kj/encoding.h>

#include <algorithm>

namespace errand::cli {
namespace {

std::string toUtf8(std::string_view bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) return std::string(bytes.substr(3));
  const bool littleEndian = bytes.starts_with("\xff\xfe");
  if ((!littleEndian && !bytes.starts_with("\xfe\xff")) || bytes.size() % 2 != 0) return std::string(bytes);
  std::u16string units;
  for (size_t i = 2; i < bytes.size(); i += 2) {
    const auto first = static_cast<uint8_t>(bytes[i]), second = static_cast<uint8_t>(bytes[i + 1]);
    units += static_cast<char16_t>(littleEndian ? second << 8 | first : first << 8 | second);
  }
  const kj::String text = kj::decodeUtf16(kj::arrayPtr(units.data(), units.size()));
  return {text.begin(), text.size()};
}

/// The codec's complaint, if it has one.
std::string tryParse(std::string_view text, capnp::json::Value::Builder to) {
  try {
    capnp::JsonCodec().decodeRaw(kj::arrayPtr(text.data(), text.size()), to);
    return "";
  } catch (const kj::Exception& exception) {
    return exception.getDescription().cStr();
  }
}

/// Whether nothing that follows could make it JSON.
bool isPastRepair(std::string_view start) {
  capnp::MallocMessageBuilder scratch;
  const std::string complaint = tryParse(start, scratch.initRoot<capnp::json::Value>());
  const auto says = [&](const char* words) { return complaint.find(words) != complaint.npos; };
  return says("Unexpected input") || says("Input remains") || says("Invalid ") || says("too deeply");
}

/// The length of the longest start of `text` that is not `faulty`.
size_t soundLength(std::string_view text, bool (*faulty)(std::string_view)) {
  size_t sound = 0;
  for (size_t bad = text.size() + 1; bad - sound > 1;) {
    const size_t middle = sound + (bad - sound) / 2;
    (faulty(text.substr(0, middle)) ? bad : sound) = middle;
  }
  return sound;
}

[[noreturn]] void raiseAt(std::string_view text, size_t offset, const std::string& source,
                          const std::string& problem) {
  const std::string_view before = text.substr(0, offset);
  throw Exception(ErrorCode::InvalidArgument,
                  detail::concat(source, ", line ", std::count(before.begin(), before.end(), '\n') + 1,
                                 ", column ", offset - (before.rfind('\n') + 1) + 1, ": ", problem));
}

/// Of text that is JSON. Cap'n Proto 0.9 misreads the letters in a \u escape, and no version joins
/// surrogates.
std::string withoutUnicodeEscapes(const std::string& text, const std::string& source) {
  std::string plain;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    std::u16string units;
    for (; text.compare(at, 2, "\\u") == 0; at += 6)
      units += static_cast<char16_t>(std::stoul(text.substr(at + 2, 4), nullptr, 16));
    const auto decoded = kj::decodeUtf16(kj::arrayPtr(units.data(), units.size()));
    if (decoded.hadErrors) raiseAt(text, start, source, "expected both halves of a surrogate pair");
    for (const char c : decoded)
      plain += c == '\0' ? "\\u0000" : c == '"' || c == '\\' ? std::string{'\\', c} : std::string(1, c);
    if (at > start) continue;
    at += text[at] == '\\' ? 2 : 1;
    plain.append(text, start, at - start);
  }
  return plain;
}

}  // namespace

void parseJson(std::string_view bytes, const std::string& source, capnp::json::Value::Builder to) {
  const std::string text = toUtf8(bytes);
  // The codec would take a NUL for the end, and other encodings for UTF-8.
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    const std::string_view line = std::string_view(text).substr(start, end - start);
    if (line.find('\0') != line.npos || kj::encodeUtf32(kj::arrayPtr(line.data(), line.size())).hadErrors)
      raiseAt(text, start, source, "expected this line to be UTF-8");
    start = end + 1;
  }
  const std::string complaint = tryParse(text, to);
  if (complaint.empty()) {
    if (text.find("\\u") != text.npos) tryParse(withoutUnicodeEscapes(text, source), to);
    return;
  }
  // It does not say where the fault is.
  const size_t offset = soundLength(text, isPastRepair);
  const std::string found =
      offset < text.size() ? "`" + detail::printable(text.substr(offset), 16) + "`" : "the end";
  raiseAt(text, offset, source,
          complaint.find("too deeply") != complaint.npos ? "the JSON is nested too deeply"
                                                         : "expected JSON, got " + found);
}

}  // namespace errand::cli
