// Each feature of level 1, against Cap'n Proto's own library.
#include <random>

#include "rig.h"

namespace errand::test {

using KjType = kj::Exception::Type;

BOOST_AUTO_TEST_SUITE(level1)

BOTH_WAYS(calls_of_any_size_go_both_ways) {
  for (const size_t size : {0, 5, 900, 9000, 70'000, 3'000'000}) {
    const std::string text(size, 'a' + size % 26);
    BOOST_TEST((echo(toErrand, text) == text));
    BOOST_TEST((echo(toStock, text) == text));
  }
  BOOST_TEST(toStock.connection()->transport == "capnp");
}

BOTH_WAYS(exception_types_are_mapped) {
  for (const auto& [code, type] : {std::pair{ErrorCode::Failed, KjType::FAILED},
                                   {ErrorCode::Overloaded, KjType::OVERLOADED},
                                   {ErrorCode::Disconnected, KjType::DISCONNECTED},
                                   {ErrorCode::Unimplemented, KjType::UNIMPLEMENTED}}) {
    auto fromStock = toErrand.failRequest();
    fromStock.setCode(static_cast<uint8_t>(code));
    const auto [seen, reason] = failureOf(fromStock.send());
    BOOST_TEST((seen == type));
    BOOST_TEST(contains(reason, "as asked"));
    auto fromErrand = toStock.failRequest();
    fromErrand.setCode(static_cast<uint8_t>(type));
    BOOST_TEST(failed(wait(fromErrand.send()), code, Delivery::Delivered, "as asked"));
  }
  auto request = toErrand.failRequest();
  request.setCode(static_cast<uint8_t>(ErrorCode::NotFound));
  BOOST_TEST(contains(failureOf(request.send()).second, "NotFound: as asked"));
  BOOST_TEST((failureOf(toErrand
                            .typelessRequest(1, 2, nullptr
#if CAPNP_VERSION >= 1'000'000
                                             ,
                                             {}
#endif
                                             )
                            .send())
                  .first == KjType::UNIMPLEMENTED));
}

BOTH_WAYS(capabilities_live_until_they_are_released) {
  {
    Thing::Client errandChild = wait(toErrand.childRequest().send()).getThing();
    const Ref<Thing> stockChild = wait(toStock.childRequest().send())->getThing();
    BOOST_TEST(echo(errandChild) == "hello");
    BOOST_TEST(echo(stockChild) == "hello");
    BOOST_TEST(errand.alive == 2);
    BOOST_TEST(stock.alive == 2);
  }
  until([&] { return errand.alive == 1 && stock.alive == 1; });
}

BOTH_WAYS(pipelined_calls_leave_before_their_parents_return) {
  auto fromStock = toErrand.childRequest().send().getThing().childRequest().send().getThing();
  auto noted = startNote(fromStock, 1);
  io.waitScope.poll();
  stockIsFrozen = true;
  until([&] { return errand.notes == Numbers{1}; });

  stockIsFrozen = false;
  wait(kj::mv(noted));
  auto parent = toStock.childRequest().send();
  auto child = Ref<Thing>(parent.pipeline().getThing()).childRequest().send();
  auto call = startNote(Ref<Thing>(child.pipeline().getThing()), 2);
  node.progress();
  for (int i = 0; i < 10'000'000 && stock.notes.empty(); ++i) io.waitScope.poll();
  BOOST_TEST(stock.notes == Numbers{2});
  BOOST_TEST(succeeded(wait(call)));
}

BOTH_WAYS(a_call_on_a_failed_or_null_promise_fails) {
  auto fromStock = toErrand.bounceRequest().send().getThing();
  BOOST_TEST((failureOf(startEcho(fromStock)).first == KjType::FAILED));
  BOOST_TEST((failureOf(startEcho(toErrand.tailRequest().send().getThing())).first == KjType::UNIMPLEMENTED));
  auto parent = toStock.bounceRequest().send();
  BOOST_TEST(!wait(startEcho(Ref<Thing>(parent.pipeline().getThing()))).ok());
}

BOTH_WAYS(finish_cancels_the_handler) {
  {
    auto fromStock = toErrand.hangRequest().send();
    auto fromErrand = toStock.hangRequest().send();
    until([&] { return errand.hanging == 1 && stock.hanging == 1; });
  }
  until([&] { return errand.cancelled == 1 && stock.cancelled == 1; });

  auto request = toStock.hangRequest();
  request.timeout(20ms);
  BOOST_TEST(failed(wait(request.send()), ErrorCode::DeadlineExceeded, Delivery::Unknown));
  until([&] { return stock.cancelled == 2; });
  BOOST_TEST(echo(toStock) == "hello");
}

BOTH_WAYS(a_finished_call_goes_on_for_those_that_are_pipelined_on_it) {
  auto request = toErrand.bounceRequest();
  request.setThing(toErrand);
  request.setGated(true);
  auto pipelined = startEcho(request.send().getThing());
  BOOST_TEST(echo(toErrand) == "hello");
  errand.gateOpen = true;
  BOOST_TEST(wait(kj::mv(pipelined)).getText().cStr() == "hello");
}

BOTH_WAYS(a_tail_call_gives_the_results_of_an_actor_here) {
  errand.gateOpen = true;
  auto request = toStock.tailRequest();
  request.setThing(actor.ref());
  request.setArgument(actor.ref());
  const Ref<Thing> result = wait(request.send())->getThing();
  BOOST_TEST(result.connection()->transport == "local");

  errand.gateOpen = false;
  auto abandoned = toStock.tailRequest();
  abandoned.setThing(actor.ref());
  {
    const auto pending = abandoned.send();
    until([&] { return node.gauges().incomingCalls == 1; });
  }
  until([&] { return node.gauges().incomingCalls == 0 && node.gauges().outgoingCalls == 0; });
}

BOTH_WAYS(streams_run_in_order_and_stop_at_a_failure) {
  std::vector<kj::Promise<void>> sent;
  for (uint32_t number = 0; number < 20; ++number) {
    auto fromStock = toErrand.pushRequest();
    fromStock.setNumber(number);
    sent.push_back(fromStock.send());
    auto fromErrand = toStock.pushRequest();
    fromErrand.setNumber(number);
    (void)fromErrand.send();
  }
  BOOST_TEST(contains(failureOf(startEcho(toErrand)).second, "unlucky"));
  BOOST_TEST(failed(wait(toStock.flush()), ErrorCode::Failed, "unlucky"));
  BOOST_TEST(errand.notes == upTo(13));
  BOOST_TEST(stock.notes == upTo(13));
}

BOTH_WAYS(bulk_fields_travel_as_bytes) {
  for (const size_t size : {0, 3, 2'000'001}) {
    const std::string first(size, 'x'), expected = first + "yz";
    auto fromStock = toErrand.joinRequest();
    fromStock.initFirst().setBytes(dataOf(first));
    fromStock.initRest(2)[1].setBytes(dataOf("yz"));
    BOOST_TEST((textOf(wait(fromStock.send()).getAll().getBytes()) == expected));

    std::string landed(expected.size(), '-');
    auto fromErrand = toStock.joinRequest();
    fromErrand.setFirst(fromErrand.attach(std::as_bytes(std::span(first))));
    fromErrand.initRest(2).setWithCaveats(1, fromErrand.attach(std::as_bytes(std::span(expected).last(2))));
    fromErrand.receiveInto(&Thing::JoinResults::Reader::getAll, std::as_writable_bytes(std::span(landed)));
    auto joined = fromErrand.send();
    auto behind = startEcho(toStock);
    const auto reply = wait(joined);
    BOOST_TEST((landed == expected));
    BOOST_TEST(reply->bulk(reply->getAll()).size() == expected.size());
    BOOST_TEST(succeeded(wait(behind)));
  }
}

BOTH_WAYS(capabilities_pass_between_stock_and_native_peers) {
  Record third;
  Node native;
  other = &native;
  const auto nativeActor = native.spawn<ErrandThing>(third);
  native.publish("thing", nativeActor);
  const auto toNative = node.connect<Thing>(native.listen("127.0.0.1:0") + "/thing");
  {
    auto keep = toNative.keepRequest();
    keep.setThing(wait(toStock.childRequest().send())->getThing());
    wait(keep.send()).value();
  }
  BOOST_TEST(echo(nativeActor->kept) == "hello");
  const std::string large(600'000, 'b');
  {
    auto join = nativeActor->kept.joinRequest();
    join.setFirst(join.attach(std::as_bytes(std::span(large))));
    const auto joined = wait(join.send());
    BOOST_TEST((textOf(wait(joined->bulk(joined->getAll()).read())->bytes()) == large));
    auto child = nativeActor->kept.childRequest().send();
    BOOST_TEST(echo(Ref<Thing>(child.pipeline().getThing())) == "hello");

    // Back at the stock side, it is that side's own object again.
    auto home = native.connect<Thing>(node.listen("127.0.0.1:0") + "/thing").keepRequest();
    home.setThing(nativeActor->kept);
    wait(home.send()).value();
    auto keep = toStock.keepRequest();
    keep.setThing(std::exchange(actor->kept, {}));
    wait(keep.send()).value();
    BOOST_TEST(startEcho(std::exchange(stockServer->kept, nullptr)).wait(io.waitScope).getText().cStr() ==
               "hello");
  }
  nativeActor->kept = {};
  until([&] { return stock.alive == 1; });

  auto keep = toStock.keepRequest();
  keep.setThing(toNative);
  wait(keep.send()).value();
  wait(startNote(stockServer->kept, 7));
  BOOST_TEST(third.notes == Numbers{7});
  auto join = stockServer->kept.joinRequest();
  join.initFirst().setBytes(dataOf(large));
  BOOST_TEST((textOf(wait(join.send()).getAll().getBytes()) == large));
  other = nullptr;
}

/// Calls a promise while it resolves, with each side running at random moments.
template <class Send>
void callAcrossResolution(Rig& rig, std::mt19937& random, Record& receiver, Send send) {
  constexpr uint32_t kCalls = 40;
  receiver.notes.clear();
  const uint32_t opening = random() % (kCalls / 2);
  for (uint32_t number = 0; number < kCalls; ++number) {
    if (number == opening) {
      rig.errand.openGate();
      rig.stock.openGate();
    }
    send(number);
    if (random() % 3 != 0) rig.node.progress();
    if (random() % 3 != 0) rig.io.waitScope.poll();
  }
  rig.until([&] { return receiver.notes.size() == kCalls; });
  BOOST_TEST(receiver.notes == upTo(kCalls));
  rig.errand.gateOpen = rig.stock.gateOpen = false;
}

BOTH_WAYS(stock_calls_keep_their_order_across_resolutions) {
  for (uint32_t seed = 0; seed < 60; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    std::mt19937 random(seed);
    const bool endsAtStock = random() % 3 != 0;
    Thing::Client promise = endsAtStock ? stockThing : toErrand;
    for (uint32_t links = 1 + random() % 3; links > 0; --links) {
      auto request = toErrand.bounceRequest();
      request.setThing(promise);
      request.setGated(random() % 2 == 0);
      promise = request.send().getThing();
    }
    std::vector<kj::Promise<void>> calls;
    callAcrossResolution(*this, random, endsAtStock ? stock : errand, [&](uint32_t number) {
      calls.push_back(startNote(promise, number).ignoreResult().eagerlyEvaluate(nullptr));
    });
    for (auto& call : calls) wait(kj::mv(call));
  }
  toStock = {};
  until([&] { return node.gauges().actors == 1; });
}

BOTH_WAYS(errand_calls_keep_their_order_across_resolutions) {
  for (uint32_t seed = 0; seed < 90; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    std::mt19937 random(seed);
    const bool endsAtStock = random() % 3 == 0;
    const Ref<Thing> end = endsAtStock ? toStock : actor.ref();
    auto parent = [&] {
      if (seed % 3 == 0) {
        auto request = toStock.bounceRequest();
        request.setThing(end);
        request.setGated(true);
        return request.send();
      }
      if (seed % 3 == 1) {
        auto request = toStock.promiseRequest();
        request.setThing(end);
        return request.send();
      }
      auto request = toStock.tailRequest();
      request.setThing(actor.ref());
      request.setArgument(end);
      return request.send();
    }();
    const Ref<Thing> promise = parent.pipeline().getThing();
    std::vector<PendingCall<Thing::NoteResults>> calls;
    callAcrossResolution(*this, random, endsAtStock ? stock : errand,
                         [&](uint32_t number) { calls.push_back(startNote(promise, number)); });
    for (auto& call : calls) BOOST_TEST(succeeded(wait(call)));
    if (!endsAtStock) until([&] { return promise.connection()->transport == "local"; });
  }
}

BOTH_WAYS(an_embargo_waits_for_earlier_calls_to_start_and_not_to_end) {
  auto request = toStock.bounceRequest();
  request.setThing(actor.ref());
  auto parent = request.send();
  const Ref<Thing> promise = parent.pipeline().getThing();
  const auto hanging = promise.hangRequest().send();
  BOOST_TEST(echo(Ref<Thing>(wait(parent)->getThing())) == "hello");
  BOOST_TEST(errand.hanging == 1);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
