// A node whose peer, as dialler or as listener, sends it any message of Cap'n Proto RPC.
#include <errand/rpc/errand.h>

#include <capnp/rpc.capnp.h>
#include <capnp/serialize.h>
#include <protocols/mock_peer.h>

#include "fuzz.h"
#include "objects.errand.h"

namespace errand::test {
namespace {

using namespace std::chrono_literals;
namespace rpc = capnp::rpc;

/// Keeps, calls and returns the capabilities that it is given.
class Juggler final : public ThingActor {
 public:
  static constexpr bool kReentrant = true;
  explicit Juggler(Ref<Thing>& kept) : kept_(kept) {}

 private:
  Task<> note(NoteCall call) override {
    call.results().setThing(std::exchange(kept_, Ref<Thing>(call.params().getThing())));
    return {};
  }
  Task<> open(OpenCall call) override {
    call.results().setThing(node().spawnOwned<Juggler>(kept_).ref());
    call.results().setBulk(call.attach(call.bulk(call.params().getBulk()).forward()));
    return {};
  }
  Task<> script(ScriptCall call) override {
    const Ref<Thing> other = call.params().getThing();
    call.results().setThing(other);
    if (other) (void)co_await other.noteRequest().timeout(1s).send();
  }
  Task<> write(WriteCall call) override {
    (void)co_await errand::sleep(1s);
    if (call.params().getNumber() == 1) call.fail(ErrorCode::Failed, "as asked");
  }

  Ref<Thing>& kept_;
};

class StockRun {
 public:
  explicit StockRun(Input& input) : input_(input) {
    node_.publish("thing", published_);
    capnp::MallocMessageBuilder first;
    if (input.below(2) == 0) {
      node_.listen("capnp://*:7000/thing");
      mock_->dial();
      first.initRoot<rpc::Message>().initBootstrap();
    } else {
      mock_->listen();
      kept_ = node_.connect<Thing>("capnp://mock:7000");
      simulation_.runFor(10ms);
      auto results = first.initRoot<rpc::Message>().initReturn().initResults();
      capnp::BuilderCapabilityTable table;
      table.imbue(results.getContent()).setAs<Thing>(standIn());
      results.initCapTable(1)[0].setSenderHosted(0);
    }
    send(first, false);
  }

  void run() {
    while (!input_.empty()) {
      const size_t deed = input_.below(16);
      if (deed < 12) sendMessage(deed);
      if (deed == 12 || deed == 13) call();
      if (deed == 14) kept_ = {};
      simulation_.runFor(deed == 15 ? input_.among<Duration>({1ms, 2s, 9s}) : input_.below(2) * 300us);
    }
    (void)node_.callsInFlight();
    mock_.reset();
    simulation_.runFor(2min);
    kept_ = {};
    simulation_.runFor(1s);
    const Gauges gauges = node_.gauges();
    check(open_ + gauges.queuedCalls + gauges.incomingCalls == 0, "a call outlives its connection");
    check(gauges.connections + gauges.memoryBytes == 0, "a connection or its memory outlives its peer");
    check(gauges.actors == 1, "an owned actor or a proxy outlives its holders");
    // The peer may have handed this actor back, and a monitor on it lasts as long as it does.
    published_.stop();
    simulation_.runFor(1s);
    check(node_.gauges().outgoingCalls == 0, "a monitor or a call outlives its target");
  }

 private:
  /// Only its index reaches the wire.
  Ref<Thing> standIn() { return node_.spawnOwned<Juggler>(kept_).ref(); }
  uint32_t id() { return input_.below(5); }

  void send(capnp::MessageBuilder& message, bool mangled) {
    auto words = capnp::messageToFlatArray(message);
    std::string bytes(words.asChars().begin(), words.asChars().size());
    for (size_t changes = mangled ? 1 + input_.below(3) : 0; changes > 0; --changes) {
      const size_t at = input_.below(bytes.size());
      bytes[at] = static_cast<char>(input_.byte());
    }
    mock_->send(hexOfText(bytes));
  }

  void fill(rpc::PromisedAnswer::Builder answer) {
    answer.setQuestionId(id());
    const size_t steps = input_.among<size_t>({1, 1, 0, 2});
    for (auto step : answer.initTransform(steps)) step.setGetPointerField(input_.below(8) / 7);
  }
  void fill(rpc::MessageTarget::Builder target) {
    input_.below(2) == 0 ? target.setImportedCap(id()) : fill(target.initPromisedAnswer());
  }
  void fill(rpc::CapDescriptor::Builder descriptor) {
    const size_t kind = input_.below(6);
    if (kind == 0) descriptor.setSenderHosted(id());
    if (kind == 1) descriptor.setSenderPromise(id());
    if (kind == 2) descriptor.setReceiverHosted(id());
    if (kind == 3) fill(descriptor.initReceiverAnswer());
    if (kind == 4) descriptor.initThirdPartyHosted().setVineId(id());
  }
  void fill(rpc::Payload::Builder payload) {
    capnp::BuilderCapabilityTable table;
    auto things = table.imbue(payload.getContent()).initAs<Things>();
    things.setNumber(input_.below(2));
    things.initBulk().initBytes(input_.among<unsigned>({0, 5}));
    const size_t capabilities = input_.below(3);
    if (capabilities > 0) things.setThing(standIn());
    for (auto descriptor : payload.initCapTable(capabilities)) fill(descriptor);
  }
  void fill(rpc::Call::Builder call) {
    call.setQuestionId(input_.below(8));
    call.setInterfaceId(capnp::typeId<Thing>());
    call.setMethodId(input_.below(5));
    if (input_.below(4) == 3) call.getSendResultsTo().setYourself();
    fill(call.initTarget());
    fill(call.initParams());
  }
  void fill(rpc::Return::Builder answer) {
    answer.setAnswerId(id());
    answer.setReleaseParamCaps(input_.below(2) == 1);
    const size_t kind = input_.below(6);
    if (kind < 3) fill(answer.initResults());
    if (kind == 3) answer.initException().setReason(std::string(input_.take(4)).c_str());
    if (kind == 4) answer.setTakeFromOtherQuestion(id());
    if (kind == 5) answer.setCanceled();
  }

  void fill(rpc::Message::Builder message, size_t kind) {
    if (kind < 4) fill(message.initCall());
    if (kind == 4 || kind == 5) fill(message.initReturn());
    if (kind == 6) {
      message.initFinish().setQuestionId(input_.below(8));
      message.getFinish().setReleaseResultCaps(input_.below(2) == 1);
    }
    if (kind == 7) {
      message.initResolve().setPromiseId(id());
      input_.below(4) == 3 ? void(message.getResolve().initException())
                           : fill(message.getResolve().initCap());
    }
    if (kind == 8) {
      message.initRelease().setId(id());
      message.getRelease().setReferenceCount(input_.below(3));
    }
    if (kind == 9) {
      fill(message.initDisembargo().initTarget());
      auto context = message.getDisembargo().getContext();
      input_.below(2) == 0 ? context.setReceiverLoopback(id()) : context.setSenderLoopback(id());
    }
    if (kind == 10)
      input_.below(2) == 0 ? message.initBootstrap().setQuestionId(id()) : void(message.initJoin());
    if (kind == 11) fill(message.initUnimplemented(), input_.below(11));
  }

  void sendMessage(size_t kind) {
    // A first segment of a few words makes many segments.
    capnp::MallocMessageBuilder message(input_.among<unsigned>({256, 256, 3}),
                                        capnp::AllocationStrategy::FIXED_SIZE);
    fill(message.initRoot<rpc::Message>(), kind);
    send(message, input_.below(16) == 15);
  }

  void call() {
    if (!kept_) return;
    if (input_.below(16) == 15) return kept_.monitor().then([](const auto&) {});
    auto request = kept_.openRequest();
    if (const size_t kind = input_.below(3); kind > 0) request.setThing(kind == 1 ? kept_ : standIn());
    if (input_.below(4) == 3) request.setBulk(request.attach(node_.allocate(100).value()));
    auto pending = request.send();
    if (input_.below(2) == 0)
      Ref<Thing>(pending.pipeline().getThing()).noteRequest().send().then([](const auto&) {});
    if (input_.below(4) == 3) pending.cancel();
    ++open_;
    pending.then([this](const Result<Reply<Things>>& reply) {
      --open_;
      if (reply) (void)kj::runCatchingExceptions([&] { kept_ = reply->getThing(); });
    });
  }

  Input& input_;
  size_t open_ = 0;
  Simulation simulation_;
  std::optional<MockPeer> mock_{std::in_place, simulation_};
  Ref<Thing> kept_;
  Node node_{lowLimits(), simulation_.environment("server")};
  Local<Juggler> published_ = node_.spawn<Juggler>(kept_);
};

}  // namespace

void fuzzStock(Input& input) { StockRun(input).run(); }

}  // namespace errand::test
