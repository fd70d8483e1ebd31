#pragma once

#include "bench/echo_clients.h"
#include "bench/server_process.h"
#include "pages.h"

namespace errand::cli {

struct BulkPath;

/// What a figure is measured with.
struct Trial {
  /// Throws unless the two sides can have a CPU each.
  Trial(Options base, const char* transport, Waiting waiting, Duration timeEach);
  Trial(const Options& base, const BulkPath& path, uint64_t largestBytes, Duration timeEach);

  /// Throws unless `transport` is the trial's.
  void requireTransport(std::string_view transport) const;

  /// For both sides. They allow the trial's transport alone.
  Options options;
  Duration time;
  uint64_t maxSinkBytes = kMaxPayloadBytes;
  /// Whether the calls use Cap'n Proto RPC.
  bool overCapnp = false;
};

/// A server process, and a node that is connected to it over the trial's transport.
struct Pair {
  explicit Pair(
      const Trial& trial, void (*runServer)(Node&) = [](Node& node) { node.run(); });

  Ref<Sink> sink() { return node.connect<Sink>(server.address() + "/sink"); }

  ServerProcess server;
  Node node;
  EchoClient echo;
};

/// A way for bulk data to travel.
struct BulkPath {
  const char* name;
  const char* transport;
  Waiting waiting;
  bool fromBuffer;
  bool pipelined = false;
};

inline constexpr BulkPath kBulkPaths[] = {{"shm", "shm", Waiting::Spin, true},
                                          {"shm-anymem", "shm", Waiting::Spin, false},
                                          {"shm-pipelined", "shm", Waiting::Spin, false, true},
                                          {"tcp", "tcp", Waiting::Adaptive, false}};

/// Memory to send from: one of the node's Buffers, or ordinary memory.
class SourceMemory {
 public:
  SourceMemory(Node& node, bool fromBuffer, size_t sizeBytes)
      : buffer_(fromBuffer ? node.allocateUninitialized(sizeBytes).value() : Buffer()),
        pages_(fromBuffer ? Pages() : Pages(sizeBytes)),
        bytes_(fromBuffer ? buffer_.bytes() : pages_.bytes()) {}

  MutableBytes bytes() const { return bytes_; }

 private:
  Buffer buffer_;
  Pages pages_;
  MutableBytes bytes_;
};

}  // namespace errand::cli
