// References in messages, the lifetimes of owned actors, and pipelining.
#include "things.h"

namespace errand::test {
namespace {

Task<> answerLater(ThingCall call, std::shared_ptr<Pending<void>> gate, Ref<Thing> answer) {
  (co_await *gate).value();
  call.results().setThing(answer);
}

Task<> callBack(ThingCall call) {
  const Ref<Thing> caller = call.params().getThing();
  const auto reply = co_await caller.noteRequest().send();
  call.results().setNumber(reply->getNumber());
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(references, ThingPair)

BOOST_AUTO_TEST_CASE(they_travel_in_fields_lists_and_nested_structs_of_small_and_large_messages) {
  ledger->script = [](ThingCall call) {
    return call.results().setNest(call.params().getNest()),
           call.results().setThings(call.params().getThings()),
           call.results().setData(call.params().getData()), Task<>();
  };
  for (const size_t dataBytes : {size_t{0}, kMiB}) {
    auto request = numbered(thing.scriptRequest(), 0, dataBytes);
    request.initNest().setInner(open(thing, 7));
    auto list = request.initThings(3);
    list.set(0, client->spawn<PlainThing>(ledger, 8).ref());
    list.set(2, thing);
    const auto reply = finish(request.send()).value();
    BOOST_TEST(numberOf(reply.getNest().getInner()) == 7U);
    const Ref<Thing> cameHome = reply.getThings()[0];
    BOOST_TEST(numberOf(cameHome) == 8U);
    BOOST_TEST(cameHome.connection()->transport == "local");
    BOOST_TEST(!Ref<Thing>(reply.getThings()[1]));
    BOOST_TEST(numberOf(reply.getThings()[2]) == 1U);
    BOOST_TEST(!Ref<Thing>(reply.getThing()));
  }
}

BOOST_AUTO_TEST_CASE(a_server_calls_back_a_client_that_has_no_listener) {
  ledger->script = callBack;
  auto request = thing.scriptRequest();
  request.setThing(client->spawn<PlainThing>(ledger, 42).ref());
  BOOST_TEST(finish(request.send())->getNumber() == 42U);
  BOOST_TEST(server->gauges().connections == 1U);
}

BOOST_AUTO_TEST_CASE(a_third_node_calls_directly_if_its_filter_allows) {
  const auto [third, thirdAddress] = addServer(3);
  std::vector<std::string> asked;
  bool allow = false;
  third.setDialFilter([&](std::string_view where) { return asked.emplace_back(where), allow; });
  const Ref<Thing> opened = open(thing, 9);
  const Ref<Thing> atThird = handOver(opened, client->connect<Thing>(thirdAddress + "/thing"));
  BOOST_TEST(failed(tryNote(atThird), ErrorCode::PermissionDenied, Delivery::NotDelivered, "dial filter"));
  BOOST_TEST(asked == std::vector{address});
  BOOST_TEST(server->gauges().connections == 1U);

  allow = true;
  pause(*client);
  BOOST_TEST(numberOf(atThird) == 9U);
  resume(*client);
}

BOOST_AUTO_TEST_CASE(a_client_with_no_listener_cannot_be_reached_by_a_third_node) {
  const auto [third, thirdAddress] = addServer(3);
  const Ref<Thing> atServer = handOver(client->spawn<PlainThing>(ledger, 5).ref(), thing);
  const Ref<Thing> atThird = handOver(atServer, server->connect<Thing>(thirdAddress + "/thing"));
  BOOST_TEST(failed(tryNote(atThird), ErrorCode::Disconnected, Delivery::NotDelivered, "listens nowhere"));
}

BOOST_AUTO_TEST_CASE(printed_references_parse_and_every_address_is_tried) {
  BOOST_TEST(thing.toString().starts_with("errand:v1:name:thing@"));
  BOOST_TEST(numberOf(addNode().connect<Thing>(" " + thing.toString() + "\r\n")) == 1U);
  const std::string otherNode = addServer(3).second;
  server->advertise({"unix:@errand-test-nobody-here", otherNode, address});
  const std::string printed = served.ref().toString();
  BOOST_TEST(printed.starts_with("errand:v1:id:"));
  const Ref<Thing> parsed = addNode().connect<Thing>(printed);
  BOOST_TEST(numberOf(parsed) == 1U);
  BOOST_TEST(parsed.toString() == printed);
}

BOOST_AUTO_TEST_CASE(the_printed_form_is_pinned) {
  for (const char* text :
       {"errand:v1:id:00000000000000ab.1f.0123456789abcdef@unix:%40errand-test%2fa%2cb,[::1]:1",
        "errand:v1:id:00000000000000ab.0.0000000000000001@", "errand:v1:name:a%40b@127.0.0.1:1"}) {
    Node node;
    BOOST_TEST(node.connect<Thing>(text).toString() == text);
  }
  const auto parsing = [&](const char* text) {
    return thrownBy([&] { (void)client->connect<Thing>(text); });
  };
  BOOST_TEST(failed(parsing("errand:v2:id:1@x"), ErrorCode::InvalidArgument, "newer release"));
  BOOST_TEST(failed(parsing("errand:v1:id:00000000000000ab.1f.01234567"), ErrorCode::InvalidArgument,
                    "NODE.ACTOR.TOKEN"));
  BOOST_TEST(
      failed(parsing("errand:v1:id:00000000000000ab.1f.0123@a:1"), ErrorCode::InvalidArgument, "16 digits"));
  BOOST_TEST(failed(parsing("errand:v1:name:a@%4"), ErrorCode::InvalidArgument, "escapes"));
  BOOST_TEST(failed(parsing("errand:v1:name:a@"), ErrorCode::InvalidArgument, "one address"));
}

BOOST_AUTO_TEST_CASE(forged_stopped_and_restarted_references_are_stale) {
  const std::string printed = served.ref().toString();
  std::string forged = printed;
  char& digit = forged[forged.find('@') - 1];
  digit = digit == '0' ? '1' : '0';
  BOOST_TEST(failed(tryNote(client->connect<Thing>(forged)), ErrorCode::Stale, Delivery::NotDelivered,
                    "not genuine"));

  const Ref<Thing> identity = client->connect<Thing>(printed);
  served.stop();
  server->publish("thing", server->spawn<PlainThing>(ledger, 2));
  BOOST_TEST(failed(tryNote(identity), ErrorCode::Stale, Delivery::NotDelivered));
  BOOST_TEST(numberOf(thing) == 2U);

  destroy(*server);
  until([&] { return client->gauges().connections == 0; });
  Node& reborn = addNode();
  reborn.publish("thing", reborn.spawn<PlainThing>(ledger, 3));
  reborn.listen(address);
  BOOST_TEST(
      failed(tryNote(identity), ErrorCode::Stale, Delivery::NotDelivered, "no longer at this address"));
  BOOST_TEST(numberOf(thing) == 3U);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(lifetimes, ThingPair)

BOOST_AUTO_TEST_CASE(an_owned_actor_lives_until_the_last_copy_is_dropped) {
  Ref<Thing> first = open(thing, 2);
  Ref<Thing> second = first;
  const Ref<Thing> printed = client->connect<Thing>(first.toString());
  first = {};
  untilAtRest();
  BOOST_TEST(numberOf(printed) == 2U);
  // What was sent before the drop still runs.
  for (const uint64_t number : upTo(50)) numbered(second.noteRequest(), number).sendOneWay();
  ledger->noted.clear();
  second = {};
  until([&] { return ledger->alive == 1; });
  BOOST_TEST(ledger->noted == upTo(50));
  BOOST_TEST(failed(tryNote(printed), ErrorCode::Stale));
}

BOOST_AUTO_TEST_CASE(a_third_node_does_not_keep_it_alive) {
  const auto [third, thirdAddress] = addServer(3);
  Ref<Thing> opened = open(thing, 2);
  const Ref<Thing> atThird = handOver(opened, client->connect<Thing>(thirdAddress + "/thing"));
  BOOST_TEST(numberOf(atThird) == 2U);
  opened = {};
  until([&] { return ledger->alive == 2; });
  BOOST_TEST(failed(tryNote(atThird), ErrorCode::Stale));
}

BOOST_AUTO_TEST_CASE(nothing_leaks_from_replies_that_are_unread_or_cancelled) {
  for (const size_t dataBytes : {size_t{0}, kMiB}) {
    finish(numbered(thing.openRequest(), 2, dataBytes).send()).value();
    auto abandoned = numbered(thing.openRequest(), 3, dataBytes).send();
    until([&] { return ledger->alive == 1 || abandoned.ready(); });
    while (ledger->alive == 1 && !abandoned.ready()) turn();
    abandoned = {};
    untilAtRest();
    until([&] { return ledger->alive == 1; });
  }
  BOOST_TEST(server->gauges().actors == 2U);
}

const ChildRole kOpener("opener", [](const Arguments& arguments) {
  Node node(optionsFrom(arguments));
  const auto thing = node.connect<Thing>(arguments[0]);
  std::vector<Ref<Thing>> held(10);
  for (Ref<Thing>& one : held) one = thing.openRequest().send().wait()->getThing();
  say("opened");
  node.run();
});

BOOST_AUTO_TEST_CASE(what_a_killed_client_held_is_stopped) {
  ChildProcess child(kOpener, withOptions({address + "/thing"}, clientOptions));
  hear(child, "opened");
  untilAtRest();
  BOOST_TEST(ledger->alive == 11);
  child.kill();
  until([&] { return ledger->alive == 1; });
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(pipelining, ThingRig)

BOOST_AUTO_TEST_CASE(a_chain_runs_with_no_word_from_the_caller) {
  startThings();
  numberOf(thing);
  const Ref<Thing> directory = numbered(thing.openRequest(), 2).send().pipeline().getThing();
  const Ref<Thing> file = numbered(directory.openRequest(), 3).send().pipeline().getThing();
  auto last = numbered(file.noteRequest(), 77).send();
  pause(*server);
  runFor(scaled(5ms));
  pause(*client);
  resume(*server);
  until([&] { return ledger->noted.back() == 77; });
  resume(*client);
  BOOST_TEST(finish(last)->getNumber() == 3U);
  BOOST_TEST(numberOf(file) == 3U);
}

BOOST_AUTO_TEST_CASE(a_call_follows_a_parent_that_waited_for_the_window_without_its_reply) {
  serverOptions.windowCalls = 2;
  startThings();
  numberOf(thing);
  Promise<void> gate(*server);
  ledger->script = [&](ThingCall) -> Task<> { (void)co_await gate.pending(); };
  std::vector<PendingCall<Things>> ahead(3);
  for (auto& call : ahead) call = thing.noteRequest().send();
  const Ref<Thing> promised = thing.scriptRequest().send().pipeline().getThing();
  auto child = promised.noteRequest().send();
  until([&] { return ahead.back().ready() && server->gauges().incomingCalls == 2; });
  BOOST_TEST(!child.ready());
  gate.fulfil();
}

BOOST_AUTO_TEST_CASE(an_error_passes_down_the_chain) {
  startThings();
  const Ref<Thing> directory =
      numbered(thing.openRequest(), PlainThing::kForbidden).send().pipeline().getThing();
  const Ref<Thing> file = directory.openRequest().send().pipeline().getThing();
  for (int before = 0; before < 2; ++before) {
    BOOST_TEST(failed(tryNote(file), ErrorCode::PermissionDenied, Delivery::NotDelivered, "not that one"));
  }
  BOOST_TEST(failed(tryNote(thing.noteRequest().send().pipeline().getNest().getInner()), ErrorCode::NotFound,
                    "no reference"));
  BOOST_TEST(
      failed(tryNote(client->connect<Thing>(address + "/nobody").openRequest().send().pipeline().getThing()),
             ErrorCode::NotFound, "nobody"));
}

BOOST_AUTO_TEST_CASE(order_holds_across_resolution_wherever_the_reference_leads) {
  serverOptions.windowCalls = 4;
  startThings();
  const Ref<Thing> destinations[] = {server->spawn<PlainThing>(ledger, 2).ref(),
                                     handOver(client->spawn<PlainThing>(ledger, 3).ref(), thing),
                                     server->connect<Thing>(addServer(4).second + "/thing")};
  uint64_t expected = 2;
  for (const Ref<Thing>& destination : destinations) {
    Promise<void> gate(*server);
    ledger->script = [&](ThingCall call) {
      return answerLater(call, std::make_shared<Pending<void>>(gate.pending()), destination);
    };
    ledger->noted.clear();
    auto parent = thing.scriptRequest().send();
    const Ref<Thing> promised = parent.pipeline().getThing();
    std::vector<PendingCall<Things>> calls;
    const auto send = [&](const Ref<Thing>& target) {
      calls.push_back(
          numbered(target.noteRequest(), calls.size() + 1, calls.size() % 5 == 1 ? 300 * kKiB : 0).send());
    };
    while (calls.size() < 10) send(promised);
    until([&] { return server->gauges().incomingCalls > 1; });
    gate.fulfil();
    const Ref<Thing> resolved = finish(parent)->getThing();
    while (calls.size() < 20) send(calls.size() % 2 == 0 ? resolved : promised);
    for (auto& call : calls) BOOST_TEST(finish(call)->getNumber() == expected);
    BOOST_TEST(ledger->noted == upTo(20));
    ++expected;
  }
}

BOOST_AUTO_TEST_CASE(delivery_is_told_when_the_promise_resolves_and_not_only_with_the_reply) {
  startThings();
  ledger->script = [&](ThingCall call) -> Task<> {
    (void)co_await sleep(call.params().getNumber() == 1 ? Duration(20ms) : kForever);
    call.results().setThing(served.ref());
  };
  auto parent = numbered(thing.scriptRequest(), 1).send();
  const Ref<Thing> promised = parent.pipeline().getThing();
  auto endless = promised.scriptRequest().timeout(kForever).send();
  BOOST_TEST(succeeded(finish(endless.delivered())));
  BOOST_TEST(!endless.ready());
}

BOOST_AUTO_TEST_CASE(a_call_that_never_left_fails_with_its_promise_though_another_is_still_out) {
  startThings();
  BOOST_TEST(numberOf(thing) == 1U);
  auto parent = numbered(thing.openRequest(), 2).send();
  const Ref<Thing> promised = parent.pipeline().getThing();
  ledger->script = [&](ThingCall /*call*/) -> Task<> { (void)co_await sleep(kForever); };
  auto out = promised.scriptRequest().timeout(kForever).send();
  auto held = promised.noteRequest().sendOneWay();
  client->progress();
  pause(*client);
  until([&] { return ledger->alive == 2; });
  // The cancel crosses the reply, so the server keeps the promise.
  parent.cancel();
  resume(*client);
  BOOST_TEST(failed(finish(held), ErrorCode::Cancelled, Delivery::NotDelivered));
}

BOOST_AUTO_TEST_CASE(a_chain_has_a_limit) {
  startThings();
  Ref<Thing> link = thing;
  for (int i = 0; i < 256; ++i) link = link.openRequest().send().pipeline().getThing();
  BOOST_TEST(failed(tryNote(link.openRequest().send().pipeline().getThing()), ErrorCode::Overloaded, "256"));
  BOOST_TEST(succeeded(tryNote(link)));
}

BOOST_AUTO_TEST_CASE(cancelling_the_parent_fails_what_waits_on_it) {
  startThings();
  Promise<void> gate(*server);
  ledger->script = [&](ThingCall call) {
    return answerLater(call, std::make_shared<Pending<void>>(gate.pending()), {});
  };
  auto parent = thing.scriptRequest().send();
  const Ref<Thing> promised = parent.pipeline().getThing();
  auto child = promised.noteRequest().send();
  auto delivery = child.delivered();
  until([&] { return server->gauges().incomingCalls == 2; });
  auto passing = thing.noteRequest();
  passing.setThing(promised);
  BOOST_TEST(
      failed(finish(passing.send()), ErrorCode::InvalidArgument, Delivery::NotDelivered, "await that first"));
  parent.cancel();
  BOOST_TEST(failed(finish(delivery), ErrorCode::Cancelled));
  BOOST_TEST(failed(finish(child), ErrorCode::Cancelled, Delivery::NotDelivered));
  BOOST_TEST(ledger->noted.empty());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
