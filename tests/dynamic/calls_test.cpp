// Each side, dynamic, against generated code on the other.
#include <errand/rpc/dynamic.h>
#include <idl/two_nodes.h>
#include <support/checks.h>

#include <boost/mpl/list.hpp>

#include <algorithm>
#include <tuple>

#include "compiled.h"
#include "depot.errand.h"

namespace errand::test {
namespace {

using namespace std::chrono_literals;

DynamicInterface depotInterface() { return loadSchema(compiled("depot")).interface("Depot"); }
Bytes bytesIn(const std::string& text) { return std::as_bytes(std::span(text)); }

Task<Buffer> reversed(IncomingBulk bulk) {
  Buffer buffer = (co_await bulk.read()).value();
  std::ranges::reverse(buffer.bytes());
  co_return buffer;
}

class GeneratedDepot final : public DepotActor {
  Task<> next(NextCall call) override {
    call.results().setNumber(++number_);
    call.replyMetadata().set("who", call.metadata().get("who").value_or(""));
    return {};
  }
  Task<> mirror(MirrorCall call) override {
    call.results().setOrder(call.params().getOrder());
    return {};
  }
  Task<> reverse(ReverseCall call) override {
    const auto parts = call.params().getParts();
    auto results = call.results().initParts(parts.size());
    for (unsigned i = 0; i < parts.size(); ++i) {
      Buffer buffer = co_await reversed(call.bulk(parts[i].getData()));
      results[i].setData(call.attach(std::move(buffer)));
    }
  }
  Task<> open(OpenCall call) override {
    call.results().initOpened().setCounter(node().spawn<GeneratedDepot>().ref<Counter>());
    return {};
  }
  Task<> poke(PokeCall call) override {
    const Ref<Counter> counter = call.params().getCounter();
    const auto reply = co_await counter.nextRequest().send();
    call.results().setNumber(reply->getNumber());
  }
  Task<> add(AddCall call) override {
    if (call.params().getAmount() == 0) call.fail(ErrorCode::Declined, "nothing to add");
    number_ += call.params().getAmount();
    return {};
  }
  Task<> stall(StallCall) override { (void)co_await errand::sleep(kForever); }
  Task<> block(BlockCall) override { (void)co_await errand::sleep(kForever); }

  uint32_t number_ = 0;
};

/// The same service.
class DynamicDepot final : public DynamicActor {
 public:
  explicit DynamicDepot(DynamicInterface interface = depotInterface()) : DynamicActor(std::move(interface)) {}

 private:
  Task<> handle(DynamicCall call) override {
    const std::string& name = call.method().name();
    if (name == "next") {
      call.results().set("number", ++number_);
      call.replyMetadata().set("who", call.metadata().get("who").value_or(""));
    } else if (name == "mirror") {
      call.results().set("order", call.params().get("order"));
    } else if (name == "swap") {
      call.results().set("value", call.params().get("value"));
    } else if (name == "reverse") {
      const unsigned count = call.params().get("parts").as<capnp::DynamicList>().size();
      call.results().init("parts", count);
      for (unsigned i = 0; i < count; ++i) {
        const std::string path = "parts." + std::to_string(i) + ".data";
        IncomingBulk bulk = call.bulk(call.params().get(path));
        Buffer buffer = co_await reversed(std::move(bulk));
        call.results().set(path, call.attach(std::move(buffer)));
      }
    } else if (name == "open") {
      call.results().setRef("opened.counter", node().spawn<DynamicDepot>(interface()).ref());
    } else if (name == "poke") {
      DynamicRequest request = call.params().getRef("counter").request("next");
      const auto reply = co_await request.send();
      call.results().set("number", reply->get("number"));
    } else if (name == "add") {
      const auto amount = call.params().get("amount").as<uint32_t>();
      if (amount == 0) call.fail(ErrorCode::Declined, "nothing to add");
      number_ += amount;
    } else {
      (void)co_await errand::sleep(kForever);
    }
  }

  uint32_t number_ = 0;
};

/// Shows the call that it is handling, and waits until that is cancelled.
class ParkingDepot final : public DynamicActor {
 public:
  ParkingDepot() : DynamicActor(depotInterface()) {}
  std::optional<DynamicCall> kept;

 private:
  Task<> handle(DynamicCall call) override {
    kept = call;
    (void)co_await errand::sleep(kForever);
    kept.reset();
  }
};

struct Depots : TwoNodes {
  template <class AnyPending>
  auto finish(AnyPending pending) {
    runUntil([&] { return pending.ready(); });
    return pending.wait();
  }

  template <class Server>
  DynamicRef reflected() {
    return finish(reflect(client, serve<Server>())).value();
  }

  uint32_t next(const DynamicRef& counter) {
    return call(counter.request("next"))->get("number").as<uint32_t>();
  }
};

using Servers = boost::mpl::list<GeneratedDepot, DynamicDepot>;

}  // namespace

BOOST_FIXTURE_TEST_SUITE(dynamic_client, Depots)

BOOST_AUTO_TEST_CASE_TEMPLATE(fields_are_set_and_read_by_path, Server, Servers) {
  DynamicRequest request = reflected<Server>().request("mirror");
  request.set("order.count", 255);
  request.set("order.colour", "green");
  request.set("order.shelf.row", -5);
  request.init("order.tags", 2);
  request.set("order.tags.1", "b");
  const DynamicReply reply = call(request).value();
  const auto order = capnp::AnyStruct::Reader(reply.get("order").as<capnp::DynamicStruct>()).as<Order>();
  BOOST_TEST(kj::str(order).cStr() ==
             std::string(R"((count = 255, colour = green, tags = ["", "b"], shelf = (row = -5)))"));
  BOOST_TEST(reply.get("order.shelf.row").as<int>() == -5);
  BOOST_TEST(failed(thrownBy([&] { reply.get("order.loose"); }), ErrorCode::InvalidArgument, "union"));
}

BOOST_AUTO_TEST_CASE_TEMPLATE(an_inherited_method_carries_metadata_both_ways, Server, Servers) {
  const DynamicReply reply = call(reflected<Server>().request("next").metadata("who", "ada")).value();
  BOOST_TEST(reply.get("number").as<int>() == 1);
  BOOST_TEST(reply.metadata().get("who").value() == "ada");
}

BOOST_AUTO_TEST_CASE_TEMPLATE(the_schema_or_the_request_sets_the_timeout, Server, Servers) {
  const DynamicRef depot = reflected<Server>();
  BOOST_TEST(failsAs(ErrorCode::DeadlineExceeded, depot.request("stall")));
  BOOST_TEST(failsAs(ErrorCode::DeadlineExceeded, depot.request("block").timeout(10ms)));
}

BOOST_AUTO_TEST_CASE_TEMPLATE(bulk_fields_are_sent_fetched_and_received_in_place, Server, Servers) {
  const std::string large = std::string(3'000'000, 'a') + "z", small = "abc";
  std::string landed(large.size(), '-'), fetched = "---", unused = "-";
  DynamicRequest request = reflected<Server>().request("reverse");
  request.init("parts", 2);
  request.set("parts.0.data", request.attach(bytesIn(large)));
  request.set("parts.1.data", request.attach(bytesIn(small)));
  request.receiveInto("parts.0.data", std::as_writable_bytes(std::span(landed)));
  request.receiveInto("parts.2.data", std::as_writable_bytes(std::span(unused)));
  const DynamicReply reply = call(request).value();
  BOOST_TEST((landed == std::string(large.rbegin(), large.rend())));
  finish(reply.bulk(reply.get("parts.1.data")).readInto(std::as_writable_bytes(std::span(fetched)))).value();
  BOOST_TEST(fetched + unused == "cba-");
}

BOOST_AUTO_TEST_CASE_TEMPLATE(references_travel_in_fields_and_can_be_pipelined, Server, Servers) {
  const DynamicRef depot = reflected<Server>();
  DynamicPendingCall opening = depot.request("open").send();
  DynamicPendingCall early = opening.pipeline("opened.counter").request("next").send();
  BOOST_TEST(!opening.ready());
  const DynamicReply first = finish(std::move(early)).value();
  BOOST_TEST(first.get("number").as<int>() == 1);
  const DynamicRef counter = finish(std::move(opening))->getRef("opened.counter");
  BOOST_TEST(counter.interface().name() == "Counter");
  BOOST_TEST(next(counter) == 2U);
  BOOST_TEST(finish(reflect(client, counter))->interface().name() == "Depot");

  const Local<GeneratedDepot> own = client.spawn<GeneratedDepot>();
  call(own.ref().nextRequest()).value();
  DynamicRequest request = depot.request("poke");
  request.setRef("counter", own.ref());
  const DynamicReply poked = call(request).value();
  BOOST_TEST(poked.get("number").as<int>() == 2);
}

BOOST_AUTO_TEST_CASE_TEMPLATE(streams_and_one_way_calls_arrive_in_order, Server, Servers) {
  const DynamicRef depot = reflected<Server>();
  const auto add = [&](int amount) {
    DynamicRequest request = depot.request("add");
    request.set("amount", amount);
    return finish(request.stream());
  };
  for (int amount = 1; amount <= 100; ++amount) add(amount).value();
  BOOST_TEST(succeeded(finish(depot.flush())));
  BOOST_TEST(succeeded(finish(depot.request("next").sendOneWay())));
  BOOST_TEST(next(depot) == 5052U);
  (void)add(0);
  BOOST_TEST(failed(finish(depot.flush()), ErrorCode::Declined, "nothing to add"));
}

BOOST_AUTO_TEST_CASE(results_come_to_callbacks_and_from_when_all) {
  const DynamicRef depot(serve<GeneratedDepot>(), depotInterface());
  int number = 0;
  depot.request("next").send().then(
      [&](Result<DynamicReply> reply) { number = reply->get("number").as<int>(); });
  runUntil([&] { return number == 1; });
  std::vector<DynamicPendingCall> calls;
  calls.reserve(2);
  for (int i = 0; i < 2; ++i) calls.push_back(depot.request("next").send());
  const auto replies = finish(whenAll(std::move(calls))).value();
  BOOST_TEST(DynamicReply(depot.interface().method("next"), *replies[1]).get("number").as<int>() == 3);
}

BOOST_AUTO_TEST_CASE(a_call_may_outlive_its_schema) {
  const Ref<Depot> depot = serve<GeneratedDepot>();
  const Pending<Reply<capnp::AnyStruct>> call = DynamicRef(depot, depotInterface()).request("block").send();
  const auto calls = client.callsInFlight();
  BOOST_REQUIRE(calls.size() == 1U);
  BOOST_TEST(calls[0].interfaceName + "." + calls[0].methodName == "Depot.block");
}

BOOST_AUTO_TEST_CASE(bad_names_and_types_are_refused_with_their_path) {
  const DynamicRef depot = reflected<GeneratedDepot>();
  const auto refused = [](auto action, std::string_view words) {
    return failed(thrownBy(action), ErrorCode::InvalidArgument, words);
  };
  BOOST_TEST(
      failed(thrownBy([&] { depot.request("miror"); }), ErrorCode::Unimplemented, "did you mean \"mirror\""));
  DynamicRequest request = depot.request("mirror");
  const std::tuple<const char*, capnp::DynamicValue::Reader, const char*> cases[] = {
      {"order.cuont", 1, R"(no field "order.cuont"; did you mean "count")"},
      {"", 1, "no field \"\""},
      {"order.count", 256, "order.count: expected UInt8, got 256"},
      {"order.count", -1, "order.count: expected UInt8, got -1"},
      {"order.count", 1.5, "order.count: expected UInt8, got 1.5"},
      {"order.count", "1", "order.count: expected UInt8, got Text"},
      {"order.colour", "gren", R"(order.colour: there is no enumerant "gren"; did you mean "green")"},
      {"order.count.low", 1, R"(order.count is of type UInt8, and has no field "low")"},
      {"order.tags.first", "a", R"(has no index "first")"},
      {"order.tags.0", "a", "order.tags.0: there is no index 0 in a list of 0"},
      {"order", request.attach(Bytes()), "order: expected Order, got Errand.Bulk"},
  };
  for (const auto& each : cases)
    BOOST_TEST(refused([&] { request.set(std::get<0>(each), std::get<1>(each)); }, std::get<2>(each)));
  BOOST_TEST(
      refused([&] { request.setRef("order", depot); }, "expected an interface, but it is of type Order"));
  BOOST_TEST(refused([&] { request.receiveInto("order.tags", {}); }, "expected an Errand.Bulk"));
  BOOST_TEST(refused([&] { (void)request.stream(); }, "Depot.mirror is not a stream"));
  BOOST_TEST(refused([&] { (void)depot.request("add").sendOneWay(); }, "Depot.add is a stream"));

  DynamicPendingCall sent = request.send();
  BOOST_TEST(refused([&] { sent.pipeline("order"); }, "expected an interface"));
  BOOST_TEST(refused([&] { request.set("order.count", 1); }, "sent already"));
  BOOST_TEST(refused([&] { (void)request.send(); }, "sent already"));
  const DynamicReply reply = finish(std::move(sent)).value();
  BOOST_TEST(refused([&] { reply.bulk(reply.get("order")); }, "Errand.Bulk"));
}

BOOST_AUTO_TEST_CASE(reflection_lists_actors_and_says_why_it_fails) {
  serve<GeneratedDepot>();
  const auto actors = finish(listActors(client, address)).value();
  BOOST_REQUIRE(actors.size() == 1U);
  BOOST_TEST((actors[0].name == "actor1" && actors[0].interfaceId == capnp::typeId<Depot>()));
  BOOST_TEST(failed(finish(reflect(client, address + "/actr1")), ErrorCode::NotFound, Delivery::NotDelivered,
                    "did you mean \"actor1\""));
  BOOST_TEST(failed(finish(reflect(client, AnyRef())), ErrorCode::InvalidArgument, "empty"));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(dynamic_server, Depots)

BOOST_AUTO_TEST_CASE(it_serves_a_generated_client) {
  const auto depot = serve<DynamicDepot>().as<Depot>();
  BOOST_TEST(call(depot.nextRequest())->getNumber() == 1U);
  auto mirror = depot.mirrorRequest();
  mirror.initOrder().initShelf().setRow(7);
  BOOST_TEST(call(mirror)->getOrder().getShelf().getRow() == 7);

  std::string text = "stressed", landed(text.size(), '-');
  auto reverse = depot.reverseRequest();
  reverse.initParts(1)[0].setData(reverse.attach(bytesIn(text)));
  reverse.receiveInto([](auto results) { return results.getParts()[0].getData(); },
                      std::as_writable_bytes(std::span(landed)));
  call(reverse).value();
  BOOST_TEST(landed == "desserts");

  const Ref<Counter> promised = depot.openRequest().send().pipeline().getOpened().getCounter();
  BOOST_TEST(call(promised.nextRequest())->getNumber() == 1U);
  BOOST_TEST(failsAs(ErrorCode::Unimplemented, depot.as<Cells>().openRequest()));
}

BOOST_AUTO_TEST_CASE(only_a_reentrant_method_lets_other_calls_run) {
  const auto depot = serve<DynamicDepot>().as<Depot>();
  const auto lingering = depot.lingerRequest().send();
  BOOST_TEST(succeeded(call(depot.nextRequest())));
  const auto blocking = depot.blockRequest().send();
  BOOST_TEST(failsAs(ErrorCode::DeadlineExceeded, depot.nextRequest().timeout(50ms)));
}

BOOST_AUTO_TEST_CASE(work_from_outside_a_handler_can_belong_to_it) {
  const auto parked = server.spawn<ParkingDepot>();
  const auto backend = server.spawn<GeneratedDepot>().ref();
  auto outer = parked.ref<Depot>().blockRequest().send();
  runUntil([&] { return parked->kept.has_value(); });
  const DynamicCall kept = *parked->kept;
  const auto block = [&] { return backend.blockRequest().send(); };
  auto inherited = kept.asHandler(block);
  const auto apart = block();
  outer.cancel();
  const auto outcome = finish(std::move(inherited));
  BOOST_TEST(failed(outcome, ErrorCode::Cancelled, ""));
  runUntil([&] { return !parked->kept; });
  BOOST_TEST(!apart.ready());
  // The handler has ended, so its cancellation is not passed on.
  BOOST_TEST(succeeded(finish(kept.asHandler([&] { return server.sleep(1ms); }))));
}

BOOST_AUTO_TEST_CASE(it_gives_its_own_handle_until_it_is_stopped) {
  std::optional<Local<DynamicDepot>> spawned = server.spawnOwned<DynamicDepot>();
  const DynamicDepot& actor = *spawned->operator->();
  const AnyLocal again = actor.local().value();
  spawned.reset();
  server.publish("again", again);
  BOOST_TEST(succeeded(call(client.connect<Depot>(address + "/again").nextRequest())));
  again.stop();
  BOOST_TEST(!actor.local().has_value());
}

BOOST_AUTO_TEST_CASE(a_bad_field_name_in_the_handler_fails_the_call) {
  server.publish("cells", server.spawn<DynamicDepot>(loadSchema(compiled("depot")).interface("Cells")));
  BOOST_TEST(failed(call(client.connect<Cells>(address + "/cells").openRequest()), ErrorCode::InvalidArgument,
                    "no field \"opened\""));
}

BOOST_AUTO_TEST_CASE(reflection_tells_only_what_the_interface_needs) {
  const DynamicSchema schema = reflected<DynamicDepot>().interface().schema();
  BOOST_TEST(schema.type("Order").isStruct());
  BOOST_TEST(failed(thrownBy([&] { schema.type("Cells"); }), ErrorCode::InvalidArgument, "no type"));
}

BOOST_AUTO_TEST_CASE(a_generic_interface_keeps_its_arguments) {
  const DynamicMethod open = loadSchema(compiled("depot")).interface("Cells").method("open");
  const capnp::Type cell = findField(open.type().getResultType(), "cell").getType();
  server.publish("cell", server.spawn<DynamicDepot>(open.schema().interface(cell.asInterface())));
  const DynamicRef reflected = finish(reflect(client, address + "/cell")).value();
  BOOST_TEST(reflected.interface().name() == "Cell(Part)");
  DynamicRequest request = reflected.request("swap");
  BOOST_TEST(
      failed(thrownBy([&] { request.set("value", "text"); }), ErrorCode::InvalidArgument, "expected Part"));
  BOOST_TEST(isBulk(call(request)->get("value.data").as<capnp::DynamicStruct>().getSchema()));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
