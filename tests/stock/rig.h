// A node and Cap'n Proto's own RPC library, on one thread. Each side implements Thing.
#pragma once

#include <errand/rpc/node.h>

#include <capnp/rpc-twoparty.h>
#include <kj/async-io.h>
#include <support/checks.h>

#include <chrono>
#include <numeric>

#include "thing.errand.h"

namespace errand::test {

using namespace std::chrono_literals;
using Numbers = std::vector<uint32_t>;

inline Numbers upTo(size_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

inline std::string textOf(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }
inline std::string textOf(capnp::Data::Reader data) { return {data.begin(), data.end()}; }
inline capnp::Data::Reader dataOf(const std::string& text) {
  return {reinterpret_cast<const kj::byte*>(text.data()), text.size()};
}

/// What the Things of one side have seen.
struct Record {
  Numbers notes;
  int alive = 0;
  int hanging = 0;
  int cancelled = 0;
  bool gateOpen = false;
  /// The stock side's promises that wait for that.
  std::vector<kj::Own<kj::PromiseFulfiller<void>>> gated;

  void openGate() {
    gateOpen = true;
    for (auto& fulfiller : std::exchange(gated, {})) fulfiller->fulfill();
  }
};

class ErrandThing final : public ThingActor {
 public:
  static constexpr bool kReentrant = true;
  explicit ErrandThing(Record& record) : record_(record) { ++record_.alive; }
  ~ErrandThing() override { --record_.alive; }

  Ref<Thing> kept;
  std::string lastCaller;

 private:
  Task<> echo(EchoCall call) override {
    lastCaller = call.identity().commonName;
    call.results().setText(call.params().getText());
    return {};
  }
  Task<> note(NoteCall call) override {
    record_.notes.push_back(call.params().getNumber());
    return {};
  }
  Task<> child(ChildCall call) override {
    call.results().setThing(node().spawnOwned<ErrandThing>(record_).ref());
    return {};
  }
  Task<> bounce(BounceCall call) override {
    const bool gated = call.params().getGated();
    while (gated && !record_.gateOpen && !call.cancelled()) (void)co_await node().sleep(1us);
    call.results().setThing(call.params().getThing());
  }
  Task<> keep(KeepCall call) override {
    kept = call.params().getThing();
    return {};
  }
  Task<> hang(HangCall) override {
    ++record_.hanging;
    const Status slept = co_await node().sleep(1h);
    record_.cancelled += slept ? 0 : 1;
  }
  Task<> fail(FailCall call) override {
    call.fail(static_cast<ErrorCode>(call.params().getCode()), "as asked");
    return {};
  }
  Task<> push(PushCall call) override {
    const uint32_t number = call.params().getNumber();
    (void)co_await node().sleep(number % 2 == 0 ? 300us : 1us);
    if (number == 13) co_return call.fail(ErrorCode::Failed, "unlucky");
    record_.notes.push_back(number);
  }
  Task<> join(JoinCall call) override {
    std::vector<IncomingBulk> fields;
    fields.push_back(call.bulk(call.params().getFirst()));
    for (const auto field : call.params().getRest()) fields.push_back(call.bulk(field));
    const auto all = std::make_shared<std::string>();
    for (IncomingBulk& field : fields) {
      const Result<Buffer> bytes = co_await field.read();
      *all += textOf(bytes->bytes());
    }
    call.results().setAll(call.attach(SharedBuffer(std::as_bytes(std::span(*all)), all)));
  }

  Record& record_;
};

class StockThing final : public Thing::Server {
 public:
  explicit StockThing(Record& record) : record_(record) { ++record_.alive; }
  ~StockThing() { --record_.alive; }

  Thing::Client kept = nullptr;

#if CAPNP_VERSION >= 1'000'000
  DispatchCallResult dispatchCall(uint64_t interfaceId, uint16_t method,
                                  capnp::CallContext<capnp::AnyPointer, capnp::AnyPointer> context) override {
    DispatchCallResult result = Thing::Server::dispatchCall(interfaceId, method, context);
    result.allowCancellation = true;
    return result;
  }
#endif

 private:
  kj::Promise<void> gate() {
    if (record_.gateOpen) return kj::READY_NOW;
    auto pair = kj::newPromiseAndFulfiller<void>();
    record_.gated.push_back(kj::mv(pair.fulfiller));
    return kj::mv(pair.promise);
  }
  kj::Promise<void> echo(EchoContext call) override {
    call.getResults().setText(call.getParams().getText());
    return kj::READY_NOW;
  }
  kj::Promise<void> note(NoteContext call) override {
    record_.notes.push_back(call.getParams().getNumber());
    return kj::READY_NOW;
  }
  kj::Promise<void> child(ChildContext call) override {
    call.getResults().setThing(kj::heap<StockThing>(record_));
    return kj::READY_NOW;
  }
  kj::Promise<void> bounce(BounceContext call) override {
    call.getResults().setThing(call.getParams().getThing());
    return call.getParams().getGated() ? gate() : kj::READY_NOW;
  }
  kj::Promise<void> keep(KeepContext call) override {
    kept = call.getParams().getThing();
    return kj::READY_NOW;
  }
  kj::Promise<void> hang([[maybe_unused]] HangContext call) override {
#if CAPNP_VERSION < 1'000'000
    call.allowCancellation();
#endif
    ++record_.hanging;
    return kj::Promise<void>(kj::NEVER_DONE).attach(kj::defer([&record = record_] { ++record.cancelled; }));
  }
  kj::Promise<void> fail(FailContext call) override {
    return kj::Exception(static_cast<kj::Exception::Type>(call.getParams().getCode()), "", 0,
                         kj::str("as asked"));
  }
  kj::Promise<void> push(PushContext call) override {
    const uint32_t number = call.getParams().getNumber();
    if (number == 13) return KJ_EXCEPTION(FAILED, "unlucky");
    return kj::evalLater([this, number] { record_.notes.push_back(number); });
  }
  kj::Promise<void> join(JoinContext call) override {
    std::string all = textOf(call.getParams().getFirst().getBytes());
    for (const auto field : call.getParams().getRest()) all += textOf(field.getBytes());
    call.getResults().initAll().setBytes(dataOf(all));
    return kj::READY_NOW;
  }
  kj::Promise<void> tail(TailContext call) override {
    auto request = call.getParams().getThing().bounceRequest();
    request.setThing(call.getParams().getArgument());
    request.setGated(true);
    return call.tailCall(kj::mv(request));
  }
  kj::Promise<void> promise(PromiseContext call) override {
    call.getResults().setThing(
        gate().then([thing = call.getParams().getThing()]() mutable { return thing; }));
    return kj::READY_NOW;
  }

  Record& record_;
};

enum class Dialler : uint8_t { Stock, Errand };

class Rig {
 public:
  explicit Rig(const Options& options = {}) : node(options) { node.publish("thing", actor); }
  /// Whoever dials, each side ends up with a capability to the other's Thing.
  explicit Rig(Dialler dialler, const Options& options = {}, const std::string& address = "127.0.0.1:0")
      : Rig(options) {
    if (dialler == Dialler::Stock) {
      toErrand = dialWithStock(node.listen("capnp://" + address + "/thing"));
      auto request = toErrand.keepRequest();
      request.setThing(stockThing);
      wait(request.send());
      toStock = std::exchange(actor->kept, {});
    } else {
      toStock = node.connect<Thing>(listenWithStock(address));
      auto request = toStock.keepRequest();
      request.setThing(actor.ref());
      wait(request.send()).value();
      toErrand = std::exchange(stockServer->kept, nullptr);
    }
  }
  ~Rig() noexcept { stockServer->kept = nullptr; }

  kj::Own<kj::NetworkAddress> parse(std::string address) {
    if (address.starts_with("capnp://")) address.erase(0, 8);
    if (address.starts_with("unix:@")) address.replace(0, 6, "unix-abstract:");
    return wait(io.provider->getNetwork().parseAddress(address.c_str()));
  }
  Thing::Client dialWithStock(const std::string& address) {
    return overStream(wait(parse(address)->connect()));
  }
  Thing::Client overStream(kj::Own<kj::AsyncIoStream> stream) {
    auto client = kj::heap<capnp::TwoPartyClient>(*stream);
    clients.push_back(client.attach(kj::mv(stream)));
    return clients.back()->bootstrap().castAs<Thing>();
  }
  std::string listenWithStock(const std::string& address) {
    auto listener = parse(address)->listen();
    const bool isUnix = address.starts_with("unix:");
    const std::string bound = isUnix ? address : "127.0.0.1:" + std::to_string(listener->getPort());
    serve(kj::mv(listener));
    return "capnp://" + bound;
  }
  void serve(kj::Own<kj::ConnectionReceiver> listener) {
    server = kj::heap<capnp::TwoPartyServer>(stockThing);
    serving = server->listen(*listener).attach(kj::mv(listener)).eagerlyEvaluate(nullptr);
  }
  void stopStockServer() {
    serving = nullptr;
    server = nullptr;
  }

  void turn() {
    node.progress();
    if (other != nullptr) other->progress();
    if (!stockIsFrozen) io.waitScope.poll();
  }
  template <class Condition>
  void until(Condition condition) {
    for (const auto limit = std::chrono::steady_clock::now() + 30s; !condition(); turn()) {
      if (std::chrono::steady_clock::now() > limit)
        throw std::runtime_error("the condition never came to hold");
    }
  }
  template <class T>
  T wait(kj::Promise<T>&& promise) {
    until([&] { return promise.poll(io.waitScope); });
    return promise.wait(io.waitScope);
  }
  template <class Waited, class = decltype(std::declval<Waited&>().ready())>
  decltype(std::declval<Waited&>().wait()) wait(Waited&& pending) {
    until([&] { return pending.ready(); });
    return pending.wait();
  }
  /// The type and the description of the exception that it must end with.
  template <class T>
  std::pair<kj::Exception::Type, std::string> failureOf(kj::Promise<T>&& promise) {
    try {
      wait(kj::mv(promise));
    } catch (const kj::Exception& exception) {
      return {exception.getType(), exception.getDescription().cStr()};
    }
    throw std::runtime_error("the call succeeded");
  }

  static auto startEcho(auto thing, const std::string& text = "hello") {
    auto request = thing.echoRequest();
    request.setText(text.c_str());
    return request.send();
  }
  static auto startNote(auto thing, uint32_t number) {
    auto request = thing.noteRequest();
    request.setNumber(number);
    return request.send();
  }
  std::string echo(Thing::Client thing, const std::string& text = "hello") {
    return wait(startEcho(kj::mv(thing), text)).getText().cStr();
  }
  std::string echo(const Ref<Thing>& thing, const std::string& text = "hello") {
    return wait(startEcho(thing, text))->getText().cStr();
  }

  Record errand, stock;
  kj::AsyncIoContext io = kj::setupAsyncIo();
  Node node;
  Node* other = nullptr;
  bool stockIsFrozen = false;
  Local<ErrandThing> actor = node.spawn<ErrandThing>(errand);
  StockThing* stockServer = nullptr;
  Thing::Client stockThing = [this] {
    auto made = kj::heap<StockThing>(stock);
    stockServer = made.get();
    return Thing::Client(kj::mv(made));
  }();
  kj::Own<capnp::TwoPartyServer> server;
  kj::Promise<void> serving = nullptr;
  std::vector<kj::Own<capnp::TwoPartyClient>> clients;
  Thing::Client toErrand = nullptr;
  Ref<Thing> toStock;
};

/// Defines a test that runs once with each side as the dialler.
#define BOTH_WAYS(name)                                                       \
  struct name##_rig : Rig {                                                   \
    using Rig::Rig;                                                           \
    void run();                                                               \
  };                                                                          \
  BOOST_AUTO_TEST_CASE(name) {                                                \
    BOOST_TEST_CONTEXT("stock dials") { name##_rig(Dialler::Stock).run(); }   \
    BOOST_TEST_CONTEXT("Errand dials") { name##_rig(Dialler::Errand).run(); } \
  }                                                                           \
  void name##_rig::run()

}  // namespace errand::test
