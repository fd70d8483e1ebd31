// The messages of remote memory. docs/wire-format.md is their specification.
#pragma once

#include <errand/protocols/remote_memory.h>
#include <errand/transport/link.h>

namespace errand::detail::rma {

/// Handlers 64 to 95. The first four are requests: sync, and either refused or answered by one Reply.
enum class Kind : uint16_t { Put = 64, Get, Atomic, Grant, Reply, Recall, Release };

struct Request {
  uint64_t id = 0;
  Name region;
  uint64_t offset = 0;
  uint64_t sizeBytes = 0;  ///< For an atomic, the width.
  uint64_t operation = 0;
  uint64_t operand = 0;
  uint64_t expected = 0;
};

/// Followed in the header by Terms for a grant, or by the text of an error. A get's bytes are the payload.
struct Reply {
  uint64_t id = 0;
  uint64_t errorCode = 0;
  uint64_t previous = 0;
};

/// What a peer may do with a native key. Without rights, there is no key. The reply's payload has a
/// RemoteRegion for each further part of the region.
struct Terms {
  RemoteKey key{};
  uint64_t sizeBytes = 0;
  uint16_t rights = 0;
  uint16_t atomics = 0;       ///< As in LinkLimits.
  uint32_t misalignment = 0;  ///< The region's address, modulo 8.
};

static_assert(sizeof(Name) == 24 && sizeof(Request) == 72 && sizeof(Reply) == 24 && sizeof(Terms) == 40);

/// Requests that may await their replies on one connection.
inline constexpr size_t kWindow = 256;
/// An owner takes more than that, since it learns late that a reply has arrived.
inline constexpr size_t kMaxServices = 4 * kWindow;
/// Grants on one connection. Further regions are reached by messages.
inline constexpr size_t kMaxGrants = 1024;

/// Keys in one grant. What lies beyond them is reached by messages.
inline constexpr size_t kMaxKeysOfGrant = 200;

/// Takes the same time wherever they differ.
inline bool same(const Name& one, const Name& other) {
  return ((one.id ^ other.id) | (one.secret[0] ^ other.secret[0]) | (one.secret[1] ^ other.secret[1])) == 0;
}

inline bool within(const Request& request, uint64_t sizeBytes) {
  return request.offset <= sizeBytes && request.sizeBytes <= sizeBytes - request.offset;
}

inline Rights rightFor(Kind kind) {
  return kind == Kind::Put ? kMayWrite : kind == Kind::Get ? kMayRead : kMayUpdateAtomically;
}

inline bool isValidAtomic(const Request& request) {
  return request.operation <= Atomic::CompareSwap && (request.sizeBytes == 4 || request.sizeBytes == 8);
}

}  // namespace errand::detail::rma
