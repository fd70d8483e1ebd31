// Frames as docs/wire-format.md gives them. These share no encoding with the product, whose format they so
// pin.
#pragma once

#include <cstdint>
#include <string>

namespace errand::test {

/// Bytes are held as lower-case hex throughout. This drops the spaces.
std::string hex(std::string_view spaced);
std::string hexOfText(std::string_view text);
std::string textOfHex(std::string_view spaced);
/// Little-endian.
std::string hexOfNumber(uint64_t number, size_t widthBytes);
uint64_t numberAt(std::string_view bytes, size_t offset, size_t widthBytes);
std::string field(uint16_t type, std::string_view value);
/// With the stream's header and padding.
std::string frame(uint32_t tag, std::string_view body = "");
/// A Message for `handler`, that returns no receipts. `flags` go in the tag.
std::string message(uint16_t handler, uint32_t flags, std::string_view header, std::string_view rest);
/// The body of a Hello or a Welcome.
std::string greeting(uint16_t oldestVersion = 2, uint16_t newestVersion = 2,
                     std::string_view transports = "tcp");

}  // namespace errand::test
