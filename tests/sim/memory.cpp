#include "memory.h"

#include <sanitizer/asan_interface.h>

#include <cstring>
#include <random>

namespace workload {
namespace {

using errand::Bytes;

constexpr size_t kCanaryBytes = 32;
constexpr int kCanary = 0xa5;

bool allCanary(Bytes bytes) {
  return bytes[0] == std::byte{kCanary} && same(bytes.first(bytes.size() - 1), bytes.subspan(1));
}

}  // namespace

Bytes pattern(uint64_t id, uint64_t part, size_t sizeBytes) {
  constexpr size_t kStarts = 65521;
  static const std::vector<uint64_t> noise = [] {
    std::vector<uint64_t> words((kStarts + kMaxDataBytes) / 8 + 1);
    std::mt19937_64 dice;
    for (uint64_t& word : words) word = dice();
    return words;
  }();
  return std::as_bytes(std::span(noise)).subspan((id * 16 + part) * 7919 % kStarts, sizeBytes);
}

bool same(Bytes one, Bytes other) {
  return one.size() == other.size() &&
         (one.empty() || std::memcmp(one.data(), other.data(), one.size()) == 0);
}

Loan::Loan(size_t sizeBytes) : memory_(sizeBytes + 2 * kCanaryBytes, std::byte{kCanary}) {}

Loan::~Loan() { ASAN_UNPOISON_MEMORY_REGION(memory_.data(), memory_.size()); }

errand::MutableBytes Loan::bytes() {
  return {memory_.data() + kCanaryBytes, memory_.size() - 2 * kCanaryBytes};
}

Loan& Loan::fill(Bytes from) {
  if (!from.empty()) std::memcpy(bytes().data(), from.data(), from.size());
  return *this;
}

void Loan::takeBack() {
  if (takenBack_) return;
  takenBack_ = true;
  std::memset(bytes().data(), kCanary, bytes().size());
  ASAN_POISON_MEMORY_REGION(memory_.data(), memory_.size());
}

bool Loan::untouched() {
  ASAN_UNPOISON_MEMORY_REGION(memory_.data(), memory_.size());
  const Bytes all = memory_;
  return takenBack_ ? allCanary(all)
                    : allCanary(all.first(kCanaryBytes)) && allCanary(all.last(kCanaryBytes));
}

}  // namespace workload
