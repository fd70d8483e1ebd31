#include <errand/transport/base/options.h>

#include <errand/transport/base/device_names.h>
#include <errand/transport/base/system_limits.h>
#include <errand/transport/base/text.h>
#include <errand/transport/base/transport_names.h>

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <variant>

namespace errand {
namespace {

using namespace detail;
using namespace std::chrono_literals;

// Each kind of option can `set` a field from text, `show` it, and `check` it.

template <class T>
Status assign(T& field, Result<T> parsed) {
  if (parsed) field = *parsed;
  return parsed.status();
}

struct Number {
  uint64_t Options::*field;
  uint64_t least, most;
  bool inBytes = false;
  bool powerOfTwo = false;
  bool mayBeAuto = false;

  std::string text(uint64_t value) const {
    if (mayBeAuto && value == Options::kAuto) return "auto";
    for (auto [shift, unit] : {std::pair{40, "TiB"}, {30, "GiB"}, {20, "MiB"}, {10, "KiB"}}) {
      if (inBytes && value != 0 && std::countr_zero(value) >= shift) return concat(value >> shift, unit);
    }
    return concat(value);
  }
  Status set(Options& options, std::string_view value) const {
    if (mayBeAuto && lowerCase(trim(value)) == "auto")
      return assign<uint64_t>(options.*field, Options::kAuto);
    if (!inBytes && value.starts_with("0x")) {
      uint64_t number = 0;
      const auto parsed = std::from_chars(value.data() + 2, value.data() + value.size(), number, 16);
      if (parsed.ec == std::errc() && parsed.ptr == value.data() + value.size())
        return assign<uint64_t>(options.*field, number);
    }
    return assign(options.*field, inBytes ? parseBytes(value) : parseCount(value));
  }
  std::string show(const Options& options) const { return text(options.*field); }
  Status check(const Options& options) const {
    const uint64_t value = options.*field;
    if (mayBeAuto && value == Options::kAuto) return {};
    if (value >= least && value <= most && (!powerOfTwo || std::has_single_bit(value))) return {};
    return expected(concat(mayBeAuto ? "auto, or " : "", powerOfTwo ? "a power of two from " : "",
                           text(least), " to ", text(most)),
                    text(value));
  }
};

struct Time {
  SaturatingDuration Options::*field;
  Duration least;
  bool mayBeForever = true;

  Status set(Options& options, std::string_view value) const {
    return assign<Duration>(options.*field, parseDuration(value));
  }
  std::string show(const Options& options) const { return formatDuration(options.*field); }
  Status check(const Options& options) const {
    if (options.*field == kForever && !mayBeForever) return expected("a finite time", show(options));
    return options.*field >= least ? Status()
                                   : expected(concat("at least ", formatDuration(least)), show(options));
  }
};

struct Switch {
  bool Options::*field;

  Status set(Options& options, std::string_view value) const {
    return assign(options.*field, parseSwitch(value));
  }
  std::string show(const Options& options) const { return options.*field ? "on" : "off"; }
  static Status check(const Options&) { return {}; }
};

/// An enum, whose values are named in order.
template <class Enum>
struct Choice {
  Enum Options::*field;
  std::string_view names;

  Status set(Options& options, std::string_view value) const {
    const auto list = splitList(names);
    const auto found = std::find(list.begin(), list.end(), lowerCase(trim(value)));
    if (found == list.end()) return expected(concat("one of ", names), value);
    options.*field = static_cast<Enum>(found - list.begin());
    return {};
  }
  std::string show(const Options& options) const {
    return splitList(names).at(static_cast<size_t>(options.*field));
  }
  static Status check(const Options&) { return {}; }
};

struct ReceiveQueueList {
  static constexpr std::string_view kNames = "list, cyclic, true-cyclic";

  static Status set(Options& options, std::string_view value) {
    const auto names = splitList(kNames);
    options.mlx5ReceiveQueue.kinds.clear();
    for (const std::string& name : splitList(lowerCase(value))) {
      const auto found = std::find(names.begin(), names.end(), name);
      if (found == names.end()) return expected(concat("a list from ", kNames), value);
      options.mlx5ReceiveQueue.kinds.push_back(static_cast<Mlx5ReceiveQueue>(found - names.begin()));
    }
    return {};
  }
  static std::string show(const Options& options) {
    std::string text;
    for (const Mlx5ReceiveQueue kind : options.mlx5ReceiveQueue.kinds)
      text += concat(text.empty() ? "" : ", ", splitList(kNames).at(static_cast<size_t>(kind)));
    return text;
  }
  static Status check(const Options& options) {
    return options.mlx5ReceiveQueue.kinds.empty() ? expected(concat("a list from ", kNames), "") : Status();
  }
};

struct TransportList {
  static Status set(Options& options, std::string_view value) {
    options.transports = lowerCase(trim(value));
    return {};
  }
  static std::string show(const Options& options) { return options.transports; }
  static Status check(const Options& options) {
    const auto wanted = transportNames(options.transports);
    const auto known = splitList(kTransportNames);
    const auto isKnown = [&](const std::string& name) {
      return std::count(known.begin(), known.end(), name) > 0;
    };
    if (!wanted.empty() && std::all_of(wanted.begin(), wanted.end(), isKnown)) return {};
    return expected(concat("auto, or a list from ", kTransportNames), options.transports);
  }
};

struct DeviceList {
  std::string Options::*field;

  Status set(Options& options, std::string_view value) const {
    options.*field = trim(value);
    return {};
  }
  std::string show(const Options& options) const { return options.*field; }
  Status check(const Options& options) const {
    if (parseDeviceNames(options.*field)) return {};
    return expected("auto, or a list of DEVICE[:PORT[:GID_INDEX]] such as mlx5_0:1", options.*field);
  }
};

/// Text in the options themselves, or in their `tls`.
template <class Owner>
struct Text {
  static constexpr std::string_view kHidden = "(hidden)";
  std::string Owner::*field;
  bool secret = false;

  auto& in(auto& options) const {
    if constexpr (std::is_same_v<Owner, Credentials>) {
      return options.tls.*field;
    } else {
      return options.*field;
    }
  }
  Status set(Options& options, std::string_view value) const {
    std::string& text = in(options);
    if (value != kHidden) text = value;
    if (value != kHidden || !text.empty()) return {};
    return Error(ErrorCode::InvalidArgument, "expected the secret itself, which describe() does not give");
  }
  std::string show(const Options& options) const {
    const std::string& text = in(options);
    // One PEM text may hold a certificate and its key, or be given in place of a path.
    const bool hide = (secret && !text.empty()) || text.find("PRIVATE KEY") != std::string::npos;
    return hide ? std::string(kHidden) : text;
  }
  static Status check(const Options&) { return {}; }
};
using Credential = Text<Credentials>;

struct Option {
  std::string_view name;
  std::variant<Number, Time, Switch, Choice<Waiting>, Choice<Mlx5Doorbell>, Choice<Mlx5Scatter>,
               Choice<Mlx5DcPolicy>, ReceiveQueueList, TransportList, DeviceList, Credential, Text<Options>>
      kind;

  Status check(const Options& options) const {
    return std::visit([&](const auto& k) { return k.check(options); }, kind);
  }
  /// Changes nothing if the value is bad.
  Status set(Options& options, std::string_view value) const {
    Options changed = options;
    Status status = std::visit([&](const auto& k) { return k.set(changed, value); }, kind);
    if (status) status = check(changed);
    if (status) options = std::move(changed);
    return status;
  }
  std::string variable() const {
    std::string text = "ERRAND_";
    for (const char c : name) {
      if (c >= 'A' && c <= 'Z') text += '_';
      text += c >= 'a' ? static_cast<char>(c - 'a' + 'A') : c;
    }
    return text;
  }
};

constexpr uint64_t kKiB = 1ULL << 10, kMiB = 1ULL << 20, kGiB = 1ULL << 30, kTiB = 1ULL << 40;
constexpr uint64_t kMany = 1ULL << 30;

constexpr Option kOptions[] = {
    {"transports", TransportList{}},
    {"waiting", Choice<Waiting>{&Options::waiting, "adaptive, spin, sleep"}},
    {"spinTime", Time{&Options::spinTime, 0ns, false}},
    {"callTimeout", Time{&Options::callTimeout, 1us}},
    {"connectTimeout", Time{&Options::connectTimeout, 1ms, false}},
    {"reconnectDelay", Time{&Options::reconnectDelay, 0ns, false}},
    {"maxReconnectDelay", Time{&Options::maxReconnectDelay, 0ns, false}},
    {"peerTimeout", Time{&Options::peerTimeout, 4ms}},
    {"progressTimeout", Time{&Options::progressTimeout, 1ms}},
    {"unfetchedTimeout", Time{&Options::unfetchedTimeout, 1ms}},
    {"graceTime", Time{&Options::graceTime, 1ms, false}},
    {"rendezvousBytes", Number{&Options::rendezvousBytes, 0, kTiB, true}},
    {"streamedRendezvousBytes", Number{&Options::streamedRendezvousBytes, 0, kTiB, true}},
    {"zeroCopyBytes", Number{&Options::zeroCopyBytes, 0, kTiB, true}},
    {"maxMessageBytes", Number{&Options::maxMessageBytes, kKiB, 4 * kGiB, true}},
    {"maxNestingDepth", Number{&Options::maxNestingDepth, 8, 8192}},
    {"maxBulkBytes", Number{&Options::maxBulkBytes, kKiB, 1024 * kTiB, true}},
    {"windowCalls", Number{&Options::windowCalls, 1, kMiB}},
    {"windowBytes", Number{&Options::windowBytes, kKiB, kTiB, true}},
    {"streamAheadBytes", Number{&Options::streamAheadBytes, 1, kTiB, true}},
    {"maxQueuedCalls", Number{&Options::maxQueuedCalls, 1, kMany}},
    {"maxQueuedBytes", Number{&Options::maxQueuedBytes, kKiB, kTiB, true}},
    {"maxMailboxCalls", Number{&Options::maxMailboxCalls, 1, kMany}},
    {"maxMailboxBytes", Number{&Options::maxMailboxBytes, kKiB, kTiB, true}},
    {"maxActorsPerConnection", Number{&Options::maxActorsPerConnection, 1, 16 * kMiB}},
    {"maxOpenReplies", Number{&Options::maxOpenReplies, 1, kMany}},
    {"maxUnreadReplyBytes", Number{&Options::maxUnreadReplyBytes, kKiB, kTiB, true}},
    {"maxMonitorsPerConnection", Number{&Options::maxMonitorsPerConnection, 1, kMany}},
    {"maxHoldsPerConnection", Number{&Options::maxHoldsPerConnection, 1, kMany}},
    {"maxConnections", Number{&Options::maxConnections, 1, kMany}},
    {"maxHandshakes", Number{&Options::maxHandshakes, 1, kMany}},
    {"maxPosts", Number{&Options::maxPosts, 1, kMany}},
    {"creditBytes", Number{&Options::creditBytes, 256 * kKiB, 16 * kGiB, true}},
    {"maxKeptBytes", Number{&Options::maxKeptBytes, 0, kTiB, true}},
    {"maxWaitingReceives", Number{&Options::maxWaitingReceives, 1, kMany}},
    {"maxExposedRegions", Number{&Options::maxExposedRegions, 1, kMany}},
    {"streamWindowBytes", Number{&Options::streamWindowBytes, 4 * kKiB, 16 * kGiB, true}},
    {"fileThreads", Number{&Options::fileThreads, 0, 256}},
    {"maxMemoryBytes", Number{&Options::maxMemoryBytes, 0, 1024 * kTiB, true}},
    {"maxBufferBytes", Number{&Options::maxBufferBytes, kMiB, 16 * kTiB, true}},
    {"bufferCacheBytes", Number{&Options::bufferCacheBytes, 0, kTiB, true}},
    {"shmRingBytes", Number{&Options::shmRingBytes, 64 * kKiB, 64 * kMiB, true, true}},
    {"shmAcrossUsers", Switch{&Options::shmAcrossUsers}},
    {"shmProcessRead", Switch{&Options::shmProcessRead}},
    {"devices", DeviceList{&Options::devices}},
    {"peerDevices", DeviceList{&Options::peerDevices}},
    {"maxPinnedBytes", Number{&Options::maxPinnedBytes, 0, 1024 * kTiB, true}},
    {"rdmaReceiveBuffers", Number{&Options::rdmaReceiveBuffers, 32, kMiB}},
    {"rdmaServiceLevel", Number{&Options::rdmaServiceLevel, 0, 15}},
    {"rdmaTrafficClass",
     Number{.field = &Options::rdmaTrafficClass, .least = 0, .most = 255, .mayBeAuto = true}},
    {"rdmaPartitionKey",
     Number{.field = &Options::rdmaPartitionKey, .least = 1, .most = 0x7fff, .mayBeAuto = true}},
    {"rdmaMtuBytes", Number{&Options::rdmaMtuBytes, 256, 4096, true, true}},
    {"rdmaRails", Number{&Options::rdmaRails, 1, 16}},
    {"rdmaRetryTime", Time{&Options::rdmaRetryTime, 1ms, false}},
    {"rdmaRelaxedOrdering", Switch{&Options::rdmaRelaxedOrdering}},
    {"rdmaWindows", Switch{&Options::rdmaWindows}},
    {"mlx5Doorbell", Choice<Mlx5Doorbell>{&Options::mlx5Doorbell, "blueflame, plain"}},
    {"mlx5Scatter", Choice<Mlx5Scatter>{&Options::mlx5Scatter, "off, 32, 64"}},
    {"mlx5ReceiveQueue", ReceiveQueueList{}},
    {"mlx5SendBlocks", Number{&Options::mlx5SendBlocks, 4, 8192}},
    {"mlx5SolicitedWakeUps", Switch{&Options::mlx5SolicitedWakeUps}},
    {"mlx5DcPeers", Number{&Options::mlx5DcPeers, 0, kMany}},
    {"mlx5DcInitiators", Number{&Options::mlx5DcInitiators, 1, 256}},
    {"mlx5DcPolicy", Choice<Mlx5DcPolicy>{&Options::mlx5DcPolicy, "dcs, dcs-quota, random"}},
    {"mlx5DcQuota", Number{&Options::mlx5DcQuota, 1, kMany}},
    {"mlx5DeviceMemoryBytes", Number{&Options::mlx5DeviceMemoryBytes, 0, kMiB, true}},
    {"mlx5Devx", Switch{&Options::mlx5Devx}},
    {"mlx5MultiPacket", Switch{&Options::mlx5MultiPacket}},
    {"mlx5PacketsPerAck", Number{&Options::mlx5PacketsPerAck, 1, 256, false, true}},
    {"mlx5RetryBackoff", Number{&Options::mlx5RetryBackoff, 1, 4, false, true}},
    {"tagOffload", Switch{&Options::tagOffload}},
    {"etcdTimeout", Time{&Options::etcdTimeout, 1ms, false}},
    {"etcdLeaseTime", Time{&Options::etcdLeaseTime, 1s, false}},
    {"etcdUser", Text<Options>{&Options::etcdUser}},
    {"etcdPassword", Text<Options>{&Options::etcdPassword, true}},
    {"etcdAuthoritiesFile", Text<Options>{&Options::etcdAuthoritiesFile}},
    {"etcdCertificateFile", Text<Options>{&Options::etcdCertificateFile}},
    {"etcdKeyFile", Text<Options>{&Options::etcdKeyFile}},
    {"reflection", Switch{&Options::reflection}},
    {"callStatistics", Switch{&Options::callStatistics}},
    {"remoteStatistics", Switch{&Options::remoteStatistics}},
    {"traceFrames", Switch{&Options::traceFrames}},
    {"allowPlaintext", Switch{&Options::allowPlaintext}},
    {"allowPlaintextRdma", Switch{&Options::allowPlaintextRdma}},
    {"tlsCertificate", Credential{&Credentials::certificate}},
    {"tlsCertificateFile", Credential{&Credentials::certificateFile}},
    {"tlsKey", Credential{&Credentials::key, true}},
    {"tlsKeyFile", Credential{&Credentials::keyFile}},
    {"tlsAuthorities", Credential{&Credentials::authorities}},
    {"tlsAuthoritiesFile", Credential{&Credentials::authoritiesFile}},
    {"tlsPeerName", Credential{&Credentials::peerName}},
    {"tlsClusterKey", Credential{&Credentials::clusterKey, true}},
    {"tlsClusterKeyFile", Credential{&Credentials::clusterKeyFile}},
};

/// The prefix is in lower case. Finding a nearest name is slow, so a node that starts asks for few.
std::vector<UnknownVariable> unknownVariablesUnder(std::string_view prefix) {
  std::vector<std::string> known;
  for (const Option& option : kOptions) known.push_back(option.variable());
  std::vector<UnknownVariable> unknown;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (lowerCase(text.substr(0, prefix.size())) != prefix) continue;
    const std::string name(text.substr(0, text.find('=')));
    if (std::count(known.begin(), known.end(), name) != 0) continue;
    const std::string* nearest = nearestName(name, known);
    unknown.push_back({name, nearest != nullptr ? *nearest : ""});
  }
  return unknown;
}

/// A misspelt setting must not start a node in the clear, or with other credentials than were meant.
Status checkTlsVariablesAreKnown() {
  const std::vector<UnknownVariable> unknown = unknownVariablesUnder("errand_tls");
  if (unknown.empty()) return {};
  return Error(ErrorCode::InvalidArgument, unknown.front().describe());
}

/// For a node that has no credentials. `ERRAND_TLS_CLUSTER_KEY=$MISSPELT` must not start it in the clear, nor
/// must a variable that `secure_getenv` hides.
Status checkNoTlsVariableIsSet() {
  for (const Option& option : kOptions) {
    const std::string name = option.variable();
    if (!std::holds_alternative<Credential>(option.kind) || getenv(name.c_str()) == nullptr) continue;
    return Error(ErrorCode::InvalidArgument,
                 secure_getenv(name.c_str()) != nullptr
                     ? concat(name, " is empty; give it a value, or unset it to run without TLS")
                     : concat(name,
                              " is ignored, since this program is setuid, setgid or has a file capability; "
                              "give the credentials in Options::tls, or unset it to run without TLS"));
  }
  return {};
}

}  // namespace

std::string UnknownVariable::describe() const {
  return concat(printable(name), " is not a setting",
                nearest.empty() ? "" : concat("; did you mean ", nearest, "?"));
}

std::vector<UnknownVariable> unknownVariables() { return unknownVariablesUnder("errand_"); }

Status Options::set(std::string_view name, std::string_view value) {
  const std::string wanted = lowerCase(trim(name));
  for (const Option& option : kOptions) {
    if (lowerCase(option.name) != wanted && lowerCase(option.variable()) != wanted) continue;
    const Status status = option.set(*this, value);
    return status ? status : status.error().withContext(option.name);
  }
  return Error(ErrorCode::InvalidArgument, concat("there is no option named \"", printable(name), "\""));
}

Result<Options> Options::effective() const {
  Options options = *this;
  for (const Option& option : kOptions) {
    const char* value = readEnvironment ? secure_getenv(option.variable().c_str()) : nullptr;
    if (value != nullptr && !trim(value).empty()) {
      if (Status status = option.set(options, value); !status)
        return status.error().withContext(option.variable());
    } else if (Status status = option.check(options); !status) {
      return status.error().withContext(option.name);
    }
  }
  if (options.maxMemoryBytes == 0)
    options.maxMemoryBytes = std::max(kMiB, usableMemoryBytes() / 4 / kMiB * kMiB);
  if (!readEnvironment) return options;
  if (Status status = checkTlsVariablesAreKnown(); !status) return status.error();
  if (Status status = options.tls.empty() ? checkNoTlsVariableIsSet() : Status(); !status)
    return status.error();
  return options;
}

std::vector<std::pair<std::string, std::string>> Options::describe() const {
  std::vector<std::pair<std::string, std::string>> rows;
  for (const Option& option : kOptions) {
    rows.emplace_back(option.name,
                      std::visit([&](const auto& kind) { return kind.show(*this); }, option.kind));
  }
  return rows;
}

}  // namespace errand
