// What the fuzz targets share. docs/reliability.md says how to run them.
#pragma once

#include <errand/transport/base/options.h>
#include <errand/transport/base/text.h>

#include <algorithm>
#include <string>

namespace errand::test {

/// The fuzzer's bytes, as a series of choices. Past its end, every choice is 0.
class Input {
 public:
  explicit Input(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  std::string_view take(size_t mostBytes) {
    const std::string_view taken = rest_.substr(0, mostBytes);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view rest() { return take(SIZE_MAX); }
  uint8_t byte() { return empty() ? 0 : take(1)[0]; }
  size_t below(size_t bound) { return byte() % bound; }
  template <class T, size_t kCount>
  const T& among(const T (&choices)[kCount]) {
    return choices[below(kCount)];
  }

  /// Mostly small, as ids and counts are, and sometimes at a power of two or anything at all.
  uint64_t number();
  /// These give hex, for a MockPeer: a number of that width, up to `most` words, and up to 255 bytes.
  std::string field(size_t widthBytes);
  std::string words(size_t most);
  std::string bytes();

 private:
  std::string_view rest_;
};

/// Aborts, so that the fuzzer keeps the input.
void check(bool holds, const char* what);
/// Limits that are low enough for an input to reach, and for the fuzzer's limit on memory to prove them.
Options lowLimits();

/// A frame of the connection's own, or a fragment or a chunk.
std::string controlFrame(Input& input);
/// A Message in one frame, or one with RTSs. `payload` is hex.
std::string messageFrame(Input& input, uint16_t handler, const std::string& header,
                         const std::string& payload);

void fuzzConnection(Input& input);
void fuzzDispatch(Input& input);
void fuzzFrames(Input& input);
void fuzzHandshake(Input& input);
void fuzzParsers(Input& input);
void fuzzRing(Input& input);
void fuzzStock(Input& input);

}  // namespace errand::test
