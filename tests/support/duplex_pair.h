#pragma once

#include <errand/transport/shm/duplex.h>

#include <array>
#include <vector>

namespace errand::test {

/// Both ends of a Duplex. Each piece of their memory is a block of its own, so a sanitizer sees any stray.
struct DuplexPair {
  struct Memory {
    explicit Memory(size_t ringBytes) : ring(ringBytes / 8), boxes(2 * detail::Duplex::kBoxBytes / 8) {}
    detail::Duplex::Way way() {
      return {std::as_writable_bytes(std::span(ring)), consumed,
              std::as_writable_bytes(std::span(boxes)).first<2 * detail::Duplex::kBoxBytes>()};
    }

    std::vector<uint64_t> ring;
    std::vector<uint64_t> boxes;
    std::atomic<uint64_t> consumed{0};
  };

  explicit DuplexPair(size_t ringBytes)
      : from{Memory(ringBytes), Memory(ringBytes)},
        ends{detail::Duplex(from[0].way(), from[1].way()), detail::Duplex(from[1].way(), from[0].way())} {}

  /// What each end writes.
  std::array<Memory, 2> from;
  std::array<detail::Duplex, 2> ends;
};

}  // namespace errand::test
