// What rides along with a call.
#include "things.h"

namespace errand::test {
namespace {

using Trail = std::vector<std::string>;

class Recorder final : public Interceptor {
 public:
  Recorder(std::string name, Trail& trail) : name_(std::move(name)), trail_(trail) {}

  Status beforeSend(CallInfo& info) override {
    info.metadata.set(name_, info.methodName);
    return note("send", info);
  }
  void afterResult(const CallInfo& info, const Status& outcome) override {
    trail_.push_back(name_ + (outcome ? " result " : " error ") +
                     std::string(info.replyMetadata.get("cost").value_or("-")));
  }
  Status beforeHandler(CallInfo& info, const AnyCall&) override { return note("handle", info); }
  void afterHandler(CallInfo& info, const Status&) override {
    info.replyMetadata.set("cost", "3");
    trail_.push_back(name_ + " handled");
  }

 private:
  Status note(const std::string& step, const CallInfo& info) {
    if (info.metadata.get("refuse") == name_) return Error(ErrorCode::PermissionDenied, name_ + " says no");
    trail_.push_back(name_ + " " + step);
    return {};
  }

  const std::string name_;
  Trail& trail_;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(metadata, ThingPair)

BOOST_AUTO_TEST_CASE(it_goes_both_ways_up_to_its_limit) {
  const std::string binary("a\0\xff", 3);
  ledger->script = [](ThingCall call) {
    for (const auto& [key, value] : call.metadata())
      call.replyMetadata().set(key, std::string(value).append(value));
    return Task<>();
  };
  const auto reply =
      finish(thing.scriptRequest().metadata("k", "old").metadata("k", binary).metadata("", "").send())
          .value();
  BOOST_TEST((reply.metadata().get("k") == binary + binary));
  BOOST_TEST((reply.metadata().get("") == ""));
  BOOST_TEST(!reply.metadata().get("K"));
  const auto withValueOf = [&](size_t size) {
    return finish(thing.scriptRequest().metadata("k", std::string(size, 'x')).send());
  };
  BOOST_TEST(failed(withValueOf(1995), ErrorCode::TooLarge, Delivery::Delivered, "metadata"));
  BOOST_TEST(failed(withValueOf(1996), ErrorCode::TooLarge, Delivery::NotDelivered, "metadata"));
}

BOOST_AUTO_TEST_CASE(an_application_code_and_its_details_arrive_beside_the_longest_text_and_metadata) {
  const std::string details(Error::kMaxDetailsBytes, '\0');
  const Error error(ErrorCode::Failed, std::string(5000, 'e'));
  ledger->script = [&](ThingCall call) -> Task<> {
    call.replyMetadata().set("k", std::string(1995, 'x'));
    throw Exception(error.withApplicationCode(4004, details));
  };
  const Error arrived = finish(thing.scriptRequest().send()).error();
  BOOST_TEST(arrived.applicationCode() == 4004U);
  BOOST_TEST(arrived.details() == details);
  BOOST_TEST(
      failed(thrownBy([&] { (void)error.withApplicationCode(1, details + "x"); }), ErrorCode::TooLarge));
}

BOOST_AUTO_TEST_CASE(interceptors_nest_on_both_sides_and_can_refuse) {
  Trail trail;
  for (const char* name : {"a", "b"}) client->intercept(std::make_shared<Recorder>(name, trail));
  for (const char* name : {"x", "y"}) server->intercept(std::make_shared<Recorder>(name, trail));
  ledger->script = [&](ThingCall call) { return trail.emplace_back(*call.metadata().get("b")), Task<>(); };
  const auto refusedBy = [&](const char* name) {
    return trail.clear(), finish(thing.scriptRequest().metadata("refuse", name).send());
  };

  BOOST_TEST(succeeded(refusedBy("nobody")));
  BOOST_TEST(trail == (Trail{"a send", "b send", "x handle", "y handle", "script", "y handled", "x handled",
                             "b result 3", "a result 3"}));
  BOOST_TEST(failed(refusedBy("y"), ErrorCode::PermissionDenied, "y says no"));
  BOOST_TEST(trail == (Trail{"a send", "b send", "x handle", "x handled", "b error 3", "a error 3"}));
  BOOST_TEST(failed(refusedBy("b"), ErrorCode::PermissionDenied, Delivery::NotDelivered));
  until([&] { return trail.size() == 2; });
  BOOST_TEST(trail == (Trail{"a send", "a error -"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
