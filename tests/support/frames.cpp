#include "frames.h"

namespace errand::test {
namespace {

std::string padded(std::string bytes) { return bytes.append((16 - bytes.size() % 16) % 16, '0'); }

}  // namespace

std::string hex(std::string_view spaced) {
  std::string bytes(spaced);
  std::erase(bytes, ' ');
  return bytes;
}

std::string hexOfText(std::string_view text) {
  std::string bytes;
  for (const unsigned char c : text) bytes += {"0123456789abcdef"[c >> 4], "0123456789abcdef"[c & 15]};
  return bytes;
}

std::string textOfHex(std::string_view spaced) {
  const std::string digits = hex(spaced);
  const auto valueOf = [](char digit) { return digit <= '9' ? digit - '0' : digit - 'a' + 10; };
  std::string text(digits.size() / 2, '\0');
  for (size_t i = 0; i < text.size(); ++i)
    text[i] = static_cast<char>(valueOf(digits[2 * i]) << 4 | valueOf(digits[2 * i + 1]));
  return text;
}

std::string hexOfNumber(uint64_t number, size_t widthBytes) {
  return hexOfText({reinterpret_cast<const char*>(&number), widthBytes});
}

uint64_t numberAt(std::string_view bytes, size_t offset, size_t widthBytes) {
  uint64_t number = 0;
  textOfHex(bytes.substr(2 * offset, 2 * widthBytes)).copy(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

std::string field(uint16_t type, std::string_view value) {
  return hexOfNumber(type, 2) + hexOfNumber(hex(value).size() / 2, 2) + hex(value);
}

std::string frame(uint32_t tag, std::string_view body) {
  const std::string bytes = hexOfNumber(hex(body).size() / 2, 4) + hexOfNumber(tag, 4) + hex(body);
  return (tag & 0x80) != 0 ? bytes : padded(bytes);
}

std::string message(uint16_t handler, uint32_t flags, std::string_view header, std::string_view rest) {
  return frame(uint32_t{handler} << 16 | flags | 0x10,
               hexOfNumber(hex(header).size() / 2, 8) + padded(hex(header)) + hex(rest));
}

std::string greeting(uint16_t oldestVersion, uint16_t newestVersion, std::string_view transports) {
  std::string body =
      hexOfText("ERRAND\r\n") + hexOfNumber(oldestVersion, 2) + hexOfNumber(newestVersion, 2) + "00000000";
  // The incarnation, and then the limits.
  for (const uint16_t type : {2, 5, 6, 7, 8, 9, 10}) body += field(type, hexOfNumber(1 << 20, 8));
  return body + field(4, hexOfText(transports));
}

}  // namespace errand::test
