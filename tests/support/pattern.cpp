#include <support/pattern.h>

#include <algorithm>
#include <cstring>

namespace errand::test {
namespace {

// A payload is one block over and over, so that memcpy and memcmp do the work even in an unoptimised build.
// Its length is prime, and each copy starts with its number.
constexpr size_t kBlockBytes = 4093;
constexpr int kCanary = 0xca;

class Blocks {
 public:
  Blocks(size_t sizeBytes, uint64_t seed) : seed_(seed) {
    for (size_t i = 0; i * 8 < std::min(sizeBytes, kBlockBytes); ++i) words_[i] = mix(i);
  }
  const void* at(size_t offset) {
    words_[0] = mix(~offset);
    return words_;
  }

 private:
  uint64_t mix(uint64_t position) const {
    const uint64_t product = (position + (seed_ + 1) * 0xd1342543de82ef95) * 0x9e3779b97f4a7c15;
    return product ^ product >> 29;
  }

  const uint64_t seed_;
  uint64_t words_[kBlockBytes / 8 + 1];
};

}  // namespace

void fillPattern(MutableBytes bytes, uint64_t seed) {
  Blocks blocks(bytes.size(), seed);
  for (size_t at = 0; at < bytes.size(); at += kBlockBytes) {
    std::memcpy(bytes.data() + at, blocks.at(at), std::min(kBlockBytes, bytes.size() - at));
  }
}

std::vector<std::byte> pattern(size_t sizeBytes, uint64_t seed) {
  std::vector<std::byte> bytes(sizeBytes);
  fillPattern(bytes, seed);
  return bytes;
}

bool isPattern(Bytes bytes, size_t sizeBytes, uint64_t seed) {
  if (bytes.size() != sizeBytes) return false;
  Blocks blocks(sizeBytes, seed);
  for (size_t at = 0; at < sizeBytes; at += kBlockBytes) {
    if (std::memcmp(bytes.data() + at, blocks.at(at), std::min(kBlockBytes, sizeBytes - at)) != 0)
      return false;
  }
  return true;
}

void fillCanary(MutableBytes bytes) {
  if (!bytes.empty()) std::memset(bytes.data(), kCanary, bytes.size());
}

std::vector<std::byte> canary(size_t sizeBytes) { return std::vector(sizeBytes, std::byte{kCanary}); }

bool isCanary(Bytes bytes) {
  return bytes.empty() || (bytes[0] == std::byte{kCanary} &&
                           std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace errand::test
