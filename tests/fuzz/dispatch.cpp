// A node whose peer sends it any call, reply or notice.
#include <errand/builtin.capnp.h>
#include <errand/rpc/errand.h>

#include <protocols/mock_peer.h>

#include "fuzz.h"
#include "objects.errand.h"

namespace errand::test {
namespace {

using namespace std::chrono_literals;

/// Touches every part of its parameters, and returns references and bulk data.
class Handyman final : public ThingActor {
  Task<> note(NoteCall call) override {
    call.results().setNumber(call.params().totalSize().wordCount);
    call.results().setData(call.params().getData());
    return {};
  }
  Task<> open(OpenCall call) override {
    call.results().setThing(node().spawnOwned<Handyman>().ref());
    call.results().setBulk(call.attach(node().allocate(2000).value()));
    return {};
  }
  Task<> script(ScriptCall call) override {
    IncomingBulk bulk = call.bulk(call.params().getBulk());
    (void)co_await bulk.read();
    const Ref<Thing> other = call.params().getThing();
    call.results().setThing(other);
    if (other) (void)co_await other.noteRequest().timeout(1s).send();
  }
  Task<> write(WriteCall call) override {
    if (call.params().getNumber() == 1) throw std::runtime_error("a crash");
    (void)co_await errand::sleep(1s);
  }
};

class DispatchRun {
 public:
  explicit DispatchRun(Input& input) : input_(input) {
    const Local<Handyman> actor = node_.supervise<Handyman>({});
    node_.publish("thing", actor);
    node_.listen("*:7000");
    printed_ = actor.ref().toString();
    mock_->listen();
    const PendingCall<Things> first = far_.noteRequest().send();
    mock_->receive();
    mock_->send(frame(2, greeting()));
    uint64_t channel = 0;
    for (const char* name : {"thing", "errand.reflection", "errand.statistics"})
      mock_->send(message(4, 0, hexOfNumber(channel++, 8) + hexOfNumber(0, 8), hexOfText(name)));
  }

  void run() {
    while (!input_.empty()) {
      const size_t deed = input_.below(10);
      if (deed < 3) sendCall();
      if (deed == 3) sendWithBody(2, callId() + input_.field(2) + hexOfNumber(input_.below(2), 2));
      if (deed == 4 || deed == 5) sendNotice();
      if (deed == 6) mock_->send(controlFrame(input_));
      if (deed == 7 || deed == 8) call();
      simulation_.runFor(deed == 9 ? input_.among<Duration>({1ms, 2s, 9s}) : input_.below(2) * 100us);
    }
    (void)node_.callsInFlight();
    mock_.reset();
    simulation_.runFor(2min);
    const Gauges gauges = node_.gauges();
    check(
        open_ + gauges.queuedCalls + gauges.outgoingCalls + gauges.incomingCalls + gauges.openTransfers == 0,
        "a call outlives its connection");
  }

 private:
  /// As the node makes them: a slot and a generation.
  std::string callId() {
    const size_t slot = input_.below(4);
    return hexOfNumber(slot | (1 + input_.below(2)) << 24, 4);
  }

  void sendCall() {
    constexpr uint64_t kInterfaces[] = {capnp::typeId<Thing>(), capnp::typeId<builtin::Reflection>(),
                                        capnp::typeId<builtin::Statistics>()};
    const size_t channel = input_.below(6);
    std::string header = hexOfNumber(kInterfaces[channel < 3 ? channel : 0], 8) + callId();
    header += hexOfNumber(channel, 4) + input_.field(4);
    header += hexOfNumber(input_.below(6), 2);
    sendWithBody(1, header + input_.field(2));
  }

  void sendWithBody(uint16_t handler, std::string header) {
    // A Things, whose pointers are null, to the first reference, or anything.
    std::string payload = "0000000001000500" + input_.field(8);
    for (int pointer = 0; pointer < 5; ++pointer) {
      const size_t kind = input_.below(4);
      payload += kind < 2 ? hexOfNumber(3 * kind, 8) : input_.field(8);
    }
    payload += input_.words(8);
    if (input_.below(2) == 0) {
      const std::string text =
          input_.among<std::string>({printed_, "mock:7000/far", "server:7000/thing", "-"});
      std::string table = field(input_.below(3), hexOfText(text));
      table.append((16 - table.size() % 16) % 16, '0');
      header += field(4, hexOfNumber(table.size() / 2, 4));
      payload += table;
    }
    for (size_t fields = input_.below(3); fields > 0; --fields) {
      const size_t type = input_.below(10);
      header += field(type, input_.below(2) == 0 ? input_.words(2) : input_.bytes());
    }
    mock_->send(messageFrame(input_, handler, header, payload));
  }

  void sendNotice() {
    const uint16_t handler = 3 + input_.below(8);
    std::string header = input_.field(4);
    if (handler == 6) header += input_.field(4);
    header += handler == 3 || handler == 6 || handler == 7 ? callId() : input_.field(4);
    if (handler == 4 || handler == 8 || handler == 9) header += input_.field(8);
    const size_t kind = input_.below(4);
    mock_->send(message(handler, 0, header,
                        kind == 3   ? input_.bytes()
                        : kind == 2 ? hexOfText("thing")
                                    : std::string(4 * kind, '0')));
  }

  void call() {
    auto request = far_.openRequest();
    request.initData(input_.among<unsigned>({0, 3000}));
    if (input_.below(2) == 0) request.setThing(node_.spawnOwned<Handyman>().ref());
    auto pending = request.send();
    if (input_.below(2) == 0) Ref<Thing>(pending.pipeline().getThing()).noteRequest().sendOneWay();
    if (input_.below(4) == 0) pending.cancel();
    ++open_;
    pending.then([this](const Result<Reply<Things>>& reply) {
      --open_;
      if (reply) reply->bulk(reply->getBulk()).read().then([](const auto&) {});
    });
  }

  Input& input_;
  size_t open_ = 0;
  Simulation simulation_;
  std::optional<MockPeer> mock_{std::in_place, simulation_};
  Node node_{lowLimits(), simulation_.environment("server")};
  const Ref<Thing> far_ = node_.connect<Thing>("mock:7000/far");
  std::string printed_;
};

}  // namespace

void fuzzDispatch(Input& input) { DispatchRun(input).run(); }

}  // namespace errand::test
