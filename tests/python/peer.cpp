// The C++ side of the Python tests, on generated code: `peer` serves, and `peer ADDRESS` checks that server.
#include <errand/rpc/messaging.h>

#include <algorithm>
#include <iostream>

#include "service.errand.h"

namespace errand::test {
namespace {

using namespace std::chrono_literals;

uint32_t liveCounters = 0;

class Tally final : public CounterActor {
 public:
  Tally() { ++liveCounters; }
  ~Tally() override { --liveCounters; }

 private:
  Task<> add(AddCall call) override {
    call.results().setTotal(total_ += call.params().getAmount());
    return {};
  }

  uint32_t total_ = 0;
};

class Server final : public NativeActor {
  Task<> add(AddCall call) override {
    call.results().setTotal(total_ += call.params().getAmount());
    return {};
  }
  Task<> mirror(MirrorCall call) override {
    call.results().setValue(call.params().getValue());
    return {};
  }
  Task<> describe(DescribeCall call) override {
    call.results().setText(kj::str(call.params().getValue()));
    call.results().setSample(kj::str(SAMPLE.get()));
    return {};
  }
  Task<> reverse(ReverseCall call) override {
    IncomingBulk data = call.bulk(call.params().getData());
    Buffer buffer = (co_await data.read()).value();
    std::ranges::reverse(buffer.bytes());
    call.results().setData(call.attach(std::move(buffer)));
  }
  Task<> open(OpenCall call) override {
    call.results().setCounter(node().spawnOwned<Tally>().ref());
    return {};
  }
  Task<> poke(PokeCall call) override {
    const Ref<Counter> counter = call.params().getCounter();
    const auto reply = co_await counter.addRequest().send();
    call.results().setTotal(reply->getTotal());
  }
  Task<> write(WriteCall call) override {
    if (call.params().getAmount() == 0) call.fail(ErrorCode::Declined, "nothing to add");
    total_ += call.params().getAmount();
    return {};
  }
  Task<> fail(FailCall call) override {
    call.fail(
        Error(static_cast<ErrorCode>(call.params().getCode()), "as asked").withApplicationCode(42, "why"));
    return {};
  }
  Task<> hang(HangCall) override {
    ++hanging_;
    (void)co_await errand::sleep(kForever);
    --hanging_;
    ++cancelled_;
  }
  Task<> status(StatusCall call) override {
    call.results().setHanging(hanging_);
    call.results().setCancelled(cancelled_);
    call.results().setCounters(liveCounters);
    call.replyMetadata().set("who", call.metadata().get("who").value_or(""));
    return {};
  }
  Task<> bounce(BounceCall call) override {
    const Endpoint caller = node().messaging().endpoint(call).value();
    std::vector<std::byte> bytes(call.params().getSize());
    const TagFilter filter{.tag = call.params().getTag()};
    (co_await node().messaging().receiveTag(filter, bytes)).value();
    (co_await caller.push({}, bytes)).value();
  }

  uint32_t total_ = 0;
  uint32_t hanging_ = 0;
  uint32_t cancelled_ = 0;
};

void check(bool holds, const char* what) {
  if (!holds) throw Exception(ErrorCode::Failed, what);
}

void checkValuesAndErrors(const Ref<Service>& service) {
  auto mirror = service.mirrorRequest();
  mirror.setValue(SAMPLE.get());
  check(kj::str(mirror.send().wait()->getValue()) == kj::str(SAMPLE.get()), "the values");

  auto fail = service.failRequest();
  fail.setCode(static_cast<uint8_t>(ErrorCode::NotFound));
  const Error error = fail.send().wait().error();
  check(error.code() == ErrorCode::NotFound && error.delivery() == Delivery::Delivered, "the error");
  check(error.applicationCode() == 42 && error.details() == "why", "the application's code");
  check(service.statusRequest().metadata("who", "C++").send().wait()->metadata().get("who") == "C++",
        "the metadata");

  auto hanging = service.hangRequest().send();
  check(service.statusRequest().send().wait()->getHanging() == 1, "the re-entrant call");
  hanging.cancel();
  while (service.statusRequest().send().wait()->getCancelled() == 0) continue;
}

void checkReferencesAndStreams(Node& node, const Ref<Service>& service) {
  auto opening = service.openRequest().send();
  const Ref<Counter> counter = opening.pipeline().getCounter();
  check(counter.addRequest().send().wait()->getTotal() == 1, "the pipelined call");
  auto poke = service.pokeRequest();
  poke.setCounter(node.spawn<Tally>().ref());
  check(poke.send().wait()->getTotal() == 1, "the call back");

  for (uint32_t i = 1; i <= 1000; ++i) {
    auto write = service.writeRequest();
    write.setAmount(i);
    write.send().wait().value();
  }
  service.flush().wait().value();
  service.addRequest().sendOneWay().wait().value();
  check(service.addRequest().send().wait()->getTotal() == 500'502, "the stream and the one-way call");
}

void checkBulkAndMessages(Node& node, const Ref<Service>& service) {
  std::vector<std::byte> sent(3 << 20), received(sent.size());
  for (size_t i = 0; i < sent.size(); ++i) sent[i] = static_cast<std::byte>(i % 251);
  auto reverse = service.reverseRequest();
  reverse.setData(reverse.attach(Bytes(sent)));
  reverse.receiveInto(&Service::ReverseResults::Reader::getData, MutableBytes(received))
      .send()
      .wait()
      .value();
  check(std::equal(sent.begin(), sent.end(), received.rbegin()), "the bulk field");

  const Endpoint server = node.messaging().endpoint(service).value();
  auto bounce = service.bounceRequest();
  bounce.setTag(9);
  bounce.setSize(sent.size());
  auto bouncing = bounce.send();
  server.sendTag(9, sent).wait().value();
  server.pull().wait()->receive(received).wait().value();
  bouncing.wait().value();
  check(received == sent, "the messages");
}

}  // namespace
}  // namespace errand::test

int main(int argc, char** argv) try {
  using namespace errand::test;
  errand::Node node;
  node.messaging();
  if (argc == 1) {
    node.publish("service", node.spawn<Server>());
    std::cout << node.listen("127.0.0.1:0") << std::endl;
    node.run();
    return 0;
  }
  const auto service = node.connect<Service>(std::string(argv[1]) + "/service");
  checkValuesAndErrors(service);
  checkReferencesAndStreams(node, service);
  checkBulkAndMessages(node, service);
  std::cout << service.connection()->transport << std::endl;
} catch (const std::exception& error) {
  std::cerr << "wrong: " << error.what() << '\n';
  return 1;
}
