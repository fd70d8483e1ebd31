#pragma once

#include <errand/transport/base/codec.h>
#include <errand/transport/base/error.h>
#include <errand/transport/base/options.h>

#include <string>
#include <vector>

namespace errand::detail {

/// What a node says of itself in the handshake.
struct PeerFacts {
  /// Bits for abilities that a version leaves optional. None are defined.
  uint64_t features = 0;
  /// Random, and new each time a node starts.
  uint64_t incarnation = 0;
  /// From a dialler that will take no other node; otherwise 0.
  uint64_t wantedIncarnation = 0;
  /// From a dialler that brings a new stream for an open connection: the name of the old one.
  ByteVector continues{};
  std::vector<std::string> transports;
  /// How many it has besides this one.
  uint64_t connections = 0;

  // The limits of its Options that a sender must keep to.
  uint64_t creditBytes = 0;
  uint64_t maxMessageBytes = 0;
  uint64_t maxBulkBytes = 0;
  uint64_t windowCalls = 0;
  uint64_t windowBytes = 0;
  uint64_t maxActors = 0;

  static PeerFacts of(const Options& options, uint64_t incarnation, std::vector<std::string> transports);
  static Result<PeerFacts> decode(Bytes fields);
  void encode(ByteVector& to) const;
};

}  // namespace errand::detail
