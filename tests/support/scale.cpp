#include <support/scale.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <stdexcept>

namespace errand::test {
namespace {

size_t number(const char* name, size_t least, size_t otherwise) {
  const std::string text = variable(name, std::to_string(otherwise));
  size_t value = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (problem == std::errc() && end == text.data() + text.size() && value >= least) return value;
  throw std::invalid_argument(std::string(name) + " is '" + text + "'; expected a whole number from " +
                              std::to_string(least));
}

}  // namespace

std::string variable(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

Duration scaled(Duration duration) {
  static const auto kScale = static_cast<int64_t>(number("ERRAND_TEST_TIME_SCALE", 1, 1));
  return duration == kForever ? kForever : duration * kScale;
}

Duration patience() { return scaled(std::chrono::seconds(20)); }

size_t cappedBytes(size_t sizeBytes) {
  static const size_t kMost = number("ERRAND_TEST_MAX_BYTES", 2 << 20, SIZE_MAX);
  return std::min(sizeBytes, kMost);
}

size_t cappedCount(size_t count) {
  static const size_t kMost = number("ERRAND_TEST_MAX_COUNT", 100, SIZE_MAX);
  return std::min(count, kMost);
}

size_t quickOrFull(size_t quick, size_t full) { return number("ERRAND_TEST_FULL", 0, 0) != 0 ? full : quick; }

}  // namespace errand::test
