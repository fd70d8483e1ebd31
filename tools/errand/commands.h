// The subcommands. Each prints to stdout, and fails by throwing an Exception.
#pragma once

#include <errand/transport/base/types.h>

#include <optional>
#include <string>
#include <vector>

namespace errand::cli {

struct ServeArguments {
  std::vector<std::string> addresses{"127.0.0.1:7000"};
  Duration drainTimeout = std::chrono::seconds(30);
  /// These two are empty for none.
  std::string announce;
  std::string admin;
  bool adminShowsPeers = false;
};
void serve(const ServeArguments& arguments);

struct PingArguments {
  std::string address;
  uint64_t count = 5;
  Duration timeout = std::chrono::seconds(2);
  Duration interval{};
};
void ping(const PingArguments& arguments);

struct CheckArguments {
  std::string address;
  uint64_t largestBytes = 16 << 20;
  /// How long each figure is measured for.
  Duration time = std::chrono::milliseconds(100);
  Duration timeout = std::chrono::seconds(10);
  bool json = false;
};
void check(const CheckArguments& arguments);

void info();

/// The values of a flag that takes NAME=VALUE.
using Assignments = std::vector<std::pair<std::string, std::string>>;

struct PeerArguments {
  /// An address, or a reference to an actor.
  std::string target;
  /// Zero leaves it to the method, or to ERRAND_CALL_TIMEOUT.
  Duration timeout{};
  Assignments metadata;
  bool json = false;
};
void list(const PeerArguments& arguments);
void describe(const PeerArguments& arguments);

struct CallArguments : PeerArguments {
  std::string method;
  std::string params = "{}";
  /// By the path of a field: files, and the types of AnyPointers.
  Assignments inputs, outputs, types, resultTypes;
  /// Empty to ask the actor for its schema.
  std::string schema;
  std::vector<std::string> importPaths;
};
void call(const CallArguments& arguments);

struct HealthArguments : PeerArguments {
  std::string actor;
  Duration watch{};
};
/// Whether the node is serving.
bool health(const HealthArguments& arguments);

struct TopArguments : PeerArguments {
  Duration interval = std::chrono::seconds(1);
  /// Zero is for ever on a terminal, and otherwise once.
  uint64_t count = 0;
};
void top(const TopArguments& arguments);

struct CallsArguments : PeerArguments {
  uint64_t count = 100;
};
void calls(const CallsArguments& arguments);

/// The most that the sink takes in one call, since it keeps memory of that size.
inline constexpr uint64_t kMaxPayloadBytes = 128 << 20;

struct BenchArguments {
  std::optional<std::string> address;
  std::vector<uint64_t> sizesBytes{64, 1 << 10, 16 << 10, 256 << 10, 4 << 20};
  bool bulk = false;
  bool lines = false;
  std::vector<std::string> only;
  bool sweep = false;
  bool load = false;
  bool overload = false;
  uint64_t largestBytes = 1 << 30;
  bool scale = false;
  uint64_t actors = 1'000'000;
  uint64_t connections = 10'000;
  /// How long each figure is measured for. Zero is the default for the kind of run.
  Duration time{};
};
void bench(const BenchArguments& arguments);

}  // namespace errand::cli
