// A worker at work on an open connection, whose peer sends any frame at any time.
#include <errand/protocols/messaging.h>

#include <protocols/mock_peer.h>

#include <deque>

#include "fuzz.h"

namespace errand::test {
namespace {

using namespace std::chrono_literals;

class ConnectionRun {
 public:
  explicit ConnectionRun(Input& input) : input_(input) {
    worker_.onMessage(0, [](Message& message) { message.view([](const Result<Bytes>&) {}); });
    worker_.onMessage(1, [this](Message& message) { undecided_.push_back(std::move(message)); });
    worker_.onMessage({"me", 0}, [this](Message& message) { follow(message.receive(memory())); });
    mock_.listen();
    endpoint_ = worker_.connect("mock:7000");
    mock_.receive();
    mock_.send(frame(2, greeting()));
  }

  void run() {
    while (!input_.empty()) {
      const size_t deed = input_.below(8);
      if (deed < 2) mock_.send(controlFrame(input_));
      if (deed == 2 || deed == 3) sendMessage();
      if (deed == 4 || deed == 5) start();
      if (deed == 6) interfere();
      simulation_.runFor(deed == 7 ? input_.among<Duration>({1ms, 3s, 9s}) : input_.below(2) * 100us);
    }
    mock_.hangUp();
    simulation_.runFor(1min);
    undecided_.clear();
    for (Future<TagInfo>& receive : receives_) receive.cancel();
    while (worker_.claimTag({.mask = 0})) continue;
    while (endpoint_.pull().wait()) continue;
    simulation_.runFor(1s);
    check(open_ == 0 && std::ranges::all_of(sends_, &Future<>::ready), "an operation never ends");
    const WorkerGauges gauges = worker_.gauges();
    check(gauges.endpoints + gauges.operations + gauges.openSends + gauges.keptBytes +
                  gauges.heldCreditBytes + gauges.openTransfers + gauges.openRemoteOps + gauges.grantsGiven +
                  gauges.grantsHeld ==
              0,
          "something outlives its connection");
  }

 private:
  /// Each its own allocation, so that the sanitizer sees an overrun.
  MutableBytes memory() { return memories_.emplace_back(input_.among<size_t>({0, 8, 100, 2000, 70'000})); }

  template <class T>
  void follow(Future<T> future) {
    ++open_;
    future.then([this](const auto&) { --open_; });
  }

  void sendMessage() {
    const auto handler =
        input_.among<uint16_t>({32, 32, 33, 34, 35, 64, 65, 66, 67, 68, 69, 70, 256, 257, 258});
    std::string header = input_.field(8);
    if (handler == 34) header += hexOfNumber(2, 8) + "6d65000000000000";
    if (handler >= 64 && handler < 68) {
      // No fuzzer would guess the region's name.
      header += hexOfText(detail::asText(Bytes(key_).subspan(8, 24)));
      for (int word = 0; word < 5; ++word) header += input_.field(8);
    } else if (handler != 32) {
      header += input_.words(8);
    }
    const std::string payload = input_.bytes();
    mock_.send(messageFrame(input_, handler, header, payload));
  }

  void start() {
    const SendOptions options{.protocol = static_cast<Protocol>(input_.below(3)),
                              .sync = input_.below(2) == 0};
    switch (input_.below(8)) {
      case 0:
        return receives_.push_back(worker_.receiveTag({.tag = input_.below(4)}, memory()));
      case 1:
        return sends_.push_back(endpoint_.put(region_.key(), 0, Bytes(memory())));
      case 2:
        return sends_.push_back(endpoint_.get(region_.key(), 0, memory()));
      case 3:
        return follow(endpoint_.fetchAtomic(region_.key(), 0, {}));
      case 4:
        return follow(endpoint_.pull());
      default:
        return sends_.push_back(endpoint_.sendTag(1, Bytes(memory()), options));
    }
  }

  void interfere() {
    const size_t deed = input_.below(8);
    if (deed == 0 && !sends_.empty()) sends_[input_.below(sends_.size())].cancel();
    if (deed == 1 && !sends_.empty()) sends_.pop_front();
    if (deed == 2 && !receives_.empty()) receives_.pop_front();
    if (deed == 3 && !undecided_.empty()) follow(undecided_.front().keep());
    if ((deed == 3 || deed == 4) && !undecided_.empty()) undecided_.pop_front();
    if (deed == 5) follow(endpoint_.flush());
    if (deed == 6) follow(region_.revoke());
    if (deed == 7) follow(endpoint_.close());
  }

  Input& input_;
  std::deque<std::vector<std::byte>> memories_;
  size_t open_ = 0;
  Simulation simulation_;
  MockPeer mock_{simulation_};
  Worker worker_{lowLimits(), simulation_.environment("client")};
  ExposedMemory region_ =
      *worker_.expose(memories_.emplace_back(4096), {.read = true, .write = true, .atomics = true});
  const std::vector<std::byte> key_ = region_.key().pack();
  Endpoint endpoint_;
  std::deque<Message> undecided_;
  std::deque<Future<>> sends_;
  std::deque<Future<TagInfo>> receives_;
};

}  // namespace

void fuzzConnection(Input& input) { ConnectionRun(input).run(); }

}  // namespace errand::test
