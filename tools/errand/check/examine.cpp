#include <errand/protocols/remote_memory.h>
#include <errand/rpc/messaging.h>

#include <algorithm>

#include "bench/echo_clients.h"
#include "check/finding.h"
#include "check/service.h"
#include "pages.h"

namespace errand::cli {
namespace {

// Inline, one frame, several frames, from the caller's memory, and rendezvous with each kind of key.
constexpr size_t kCheckedSizes[] = {1, 100, 4096, 8200, 20'000, 100'001, 300'001, (2 << 20) + 1};
constexpr size_t kCallsAtOnce = 64;
constexpr int kCancelAttempts = 5;
constexpr size_t kLatePuts = 250;

void expect(bool holds, const std::string& otherwise) {
  if (!holds) throw Exception(ErrorCode::Failed, otherwise);
}

class Examination {
 public:
  Examination(const Options& options, const CheckArguments& arguments)
      : options_(options),
        arguments_(arguments),
        node_(options),
        check_(node_.connect<Check>(arguments.address + "/check")) {}

  Status connect() { return check_.describeRequest().send().wait().status(); }
  ConnectionInfo connection() const { return check_.connection().value_or(ConnectionInfo{}); }

  void verifyData() {
    std::vector<size_t> sizes{arguments_.largestBytes};
    std::ranges::copy_if(kCheckedSizes, std::back_inserter(sizes),
                         [&](size_t size) { return size < arguments_.largestBytes; });
    for (const size_t size : sizes) {
      const Buffer buffer = node_.allocate(size).value();
      const Buffer back = node_.allocate(size).value();
      const Pages ordinary(size);
      mirror(buffer.bytes(), ordinary.bytes());
      mirror(ordinary.bytes(), back.bytes());
      EchoClient(node_, arguments_.address, std::min<size_t>(size, 1 << 20)).call(Coverage::Whole).value();
    }
  }

  /// Whether a cancel came in time. The memory is refilled at once, which the peer must never take for good.
  bool verifyCancelling() {
    const Buffer source = node_.allocate(arguments_.largestBytes).value();
    const uint64_t damaged = send(source.bytes().first(1)).send().wait()->getDamaged();
    const Endpoint before = node_.messaging().endpoint(check_).value();
    bool inTime = false;
    for (int attempt = 0; attempt < kCancelAttempts && !inTime; ++attempt) {
      const uint64_t frames = node_.counters().framesReceived;
      auto call = send(source.bytes()).send();
      // The peer's first word is that it has started.
      while (!call.ready() && node_.counters().framesReceived == frames) node_.progress();
      call.cancel();
      const Status status = call.wait().status();
      Pattern{0, true}.stamp(source.bytes());
      inTime = !status && status.error().code() == ErrorCode::Cancelled;
      if (!inTime) status.value();
    }
    expect(send(source.bytes()).send().wait()->getDamaged() == damaged,
           "the peer accepted bytes that were written after the cancel");
    expect(before.status().ok(), "the connection was lost");
    return inTime;
  }

  void measure(Finding& finding) {
    EchoClient echo(node_, arguments_.address, kSmallBytes);
    finding.roundTripMicros = roundTripMicros(echo, arguments_.time);
    finding.callsPerSecond = callsPerSecond(echo, kCallsAtOnce, arguments_.time);
    const Buffer source = node_.allocate(arguments_.largestBytes).value();
    SinkClient sink(node_.connect<Sink>(arguments_.address + "/sink"));
    finding.gigabytesPerSecond = sink.checkedGigabytesPerSecond(source.bytes(), arguments_.time);
  }

  /// Uses a key after its memory has been lent to another, and says who refused. It may cost the connection.
  std::string verifyStaleKey() {
    const std::vector<std::byte> packed = borrow({});
    const MemoryKey key = MemoryKey::unpack(packed).value();
    const Endpoint endpoint = node_.messaging().endpoint(check_).value();
    std::vector<std::byte> written(4096), seen(written.size());
    Pattern{1, true}.stamp(written);
    endpoint.put(key, 0, Bytes(written)).wait().value();
    endpoint.get(key, 0, MutableBytes(seen)).wait().value();
    expect(seen == written, "a get did not find what was put");

    // A card takes only some of these at a time, and this node stops running. So the rest are with the
    // transport
    // when the key is recalled, and go out after it has been revoked.
    std::vector<Future<>> late;
    const auto started = [&] {
      return node_.counters().remoteOpsNative + node_.counters().remoteOpsByMessage;
    };
    const uint64_t before = started();
    while (late.size() < kLatePuts) late.push_back(endpoint.put(key, 0, Bytes(written).first(8)));
    while (started() == before && !late[0].ready()) node_.progress();

    Examination other(options_, arguments_);
    const MemoryKey next = MemoryKey::unpack(other.borrow(packed)).value();
    const Endpoint otherEndpoint = other.node_.messaging().endpoint(other.check_).value();
    otherEndpoint.get(next, 0, MutableBytes(seen)).wait().value();
    bool byCard = false;
    for (Future<>& put : late) {
      const Status status = put.wait();
      byCard |= !status && status.error().code() == ErrorCode::Disconnected;
    }
    const Status stale = endpoint.put(key, 0, Bytes(written)).wait();
    otherEndpoint.get(next, 0, MutableBytes(seen)).wait().value();
    expect(!stale && std::ranges::count(seen, std::byte{}) == std::ssize(seen),
           "a key that was revoked could still write");
    return byCard ? "card" : "peer";
  }

 private:
  Request<Check::MirrorParams, Check::MirrorResults> send(MutableBytes source) {
    Pattern{++seed_, true}.stamp(source);
    auto request = check_.mirrorRequest();
    request.setSeed(seed_);
    request.setData(request.attach(Bytes(source)));
    return request;
  }

  void mirror(MutableBytes from, MutableBytes into) {
    auto request = send(from);
    request.setBack(true);
    request.receiveInto(&Check::MirrorResults::Reader::getData, into).send().wait().value();
    expect(Pattern{seed_, true}.matches(into), std::to_string(from.size()) + " bytes came back damaged");
  }

  std::vector<std::byte> borrow(Bytes again) {
    auto request = check_.lendRequest();
    std::ranges::copy(again, asBytes(request.initAgain(again.size())).begin());
    const auto reply = request.send().wait().value();
    const Bytes key = asBytes(reply.getKey());
    return {key.begin(), key.end()};
  }

  const Options options_;
  const CheckArguments& arguments_;
  Node node_;
  const Ref<Check> check_;
  uint64_t seed_ = 0;
};

}  // namespace

void examine(Finding& finding, Options options, const CheckArguments& arguments) {
  options.transports = finding.transport;
  if (!finding.port.empty()) {
    options.devices = finding.port;
    options.peerDevices = finding.peerPort;
    options.rdmaRails = 1;
  }
  Examination examination(options, arguments);
  if (const Status status = examination.connect(); !status) {
    finding.reason = status.error().message();
    const bool apart =
        finding.transport == "shm" || finding.reason.find("no other pair of ports") != std::string::npos;
    finding.outcome = apart ? Finding::Outcome::Skipped : Finding::Outcome::Unreachable;
    return;
  }
  const char* step = "data";
  try {
    examination.verifyData();
    step = "cancel";
    finding.cancelledInTime = examination.verifyCancelling();
    step = "measuring";
    examination.measure(finding);
    finding.path = examination.connection().path;
    finding.reason = examination.connection().reason;
    step = "stale key";
    finding.staleKeyRefusedBy = examination.verifyStaleKey();
    finding.outcome = Finding::Outcome::Passed;
  } catch (const Exception& exception) {
    finding.outcome = Finding::Outcome::Failed;
    finding.reason = std::string(step) + ": " + exception.what();
  }
}

}  // namespace errand::cli
