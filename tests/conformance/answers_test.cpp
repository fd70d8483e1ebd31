// A handler that passes on what it had from another call: bulk fields, and errors.
#include "rig.h"

namespace errand::test {
namespace {

constexpr size_t kPageBytes = 4096;

/// `probe` leads to a handler that has `backend` to call.
struct Relay : Rig {
  void setup() {
    start();
    behind = server->spawn<Prober>();
    backend = behind.ref();
  }
  SharedBuffer page(uint64_t seed) { return patternBuffer(*server, kPageBytes, seed); }
  NoteRequest withPage(NoteRequest request) {
    request.setBulk(request.attach(page(1)));
    return request;
  }
  Error errorOf(std::function<Task<>(NoteCall)> handler) {
    actor->onScript = std::move(handler);
    return finish(probe.scriptRequest().send()).error();
  }

  Local<Prober> behind;
  Ref<Probe> backend;
};

Verdict isForeign(const Status& status) {
  return failed(status, ErrorCode::InvalidArgument, "belongs to another message");
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(answers, Relay)

BOOST_AUTO_TEST_CASE(a_bulk_field_that_is_copied_alone_or_with_its_struct_or_list_never_gives_other_bytes) {
  actor->onScript = [&](NoteCall call) -> Task<> {
    Note::Builder results = call.results();
    results.initInner().setBulk(call.attach(page(2)));
    results.setBulk(call.params().getBulk());
    results.setBulks(call.params().getBulks());
    const NoteReply other = (co_await withPage(backend.mirrorRequest()).send()).value();
    results.getInner().setInner(other);
  };
  const auto request = [&] {
    NoteRequest made = withPage(probe.scriptRequest());
    made.initBulks(1).setWithCaveats(0, made.getBulk());
    return made;
  };
  const NoteReply reply = finish(request().send()).value();
  for (const Bulk::Reader copied :
       {reply.getBulk(), reply.getBulks()[0], reply.getInner().getInner().getBulk()})
    BOOST_TEST(isForeign(thrownBy([&] { reply.bulk(copied); })));
  BOOST_TEST(isPattern(finish(reply.bulk(reply.getInner().getBulk()).read())->bytes(), kPageBytes, 2));

  auto destination = canary(kPageBytes);
  BOOST_TEST(isForeign(finish(request().receiveInto(&Note::Reader::getBulk, destination).send()).status()));
  BOOST_TEST(isCanary(destination));
}

BOOST_AUTO_TEST_CASE(a_bulk_field_of_one_request_or_reply_is_refused_in_another) {
  NoteRequest first = withPage(probe.mirrorRequest()), second = withPage(probe.mirrorRequest());
  second.setBulk(first.getBulk());
  BOOST_TEST(isForeign(finish(second.send()).status()));

  const NoteReply one = finish(first.send()).value();
  const NoteReply two = finish(withPage(probe.mirrorRequest()).send()).value();
  BOOST_TEST(isForeign(thrownBy([&] { one.bulk(two.getBulk()); })));
}

BOOST_AUTO_TEST_CASE(a_backends_application_code_passes_on_only_if_the_handler_says_so) {
  const Error original = Error(ErrorCode::Overloaded, "not the primary").withApplicationCode(7, "secret");
  behind->onScript = [&](NoteCall call) { return call.fail(original), Task<>(); };
  const auto ask = [&]() -> Task<> { (co_await backend.scriptRequest().send()).value(); };

  const Error direct = errorOf([&](NoteCall) { return ask(); });
  const Error throughTask = errorOf([&](NoteCall) -> Task<> {
    auto started = server->start(ask());
    (co_await started).value();
  });
  for (const Error& error : {direct, throughTask}) {
    BOOST_TEST(failed(Status(error), ErrorCode::Overloaded, Delivery::Delivered, "not the primary"));
    BOOST_TEST((error.applicationCode() == 0 && error.details().empty()));
  }

  const Error handedOn = errorOf([&](NoteCall call) -> Task<> {
    const auto reply = co_await backend.scriptRequest().send();
    call.fail(reply.error());
  });
  const Error own = errorOf([&](NoteCall) { return Status(original).value(), Task<>(); });
  for (const Error& error : {handedOn, own})
    BOOST_TEST((error.applicationCode() == 7 && error.details() == "secret"));
  // The code that made the call still sees it.
  const Status caught = thrownBy([&] { finish(backend.scriptRequest().send()).value(); });
  BOOST_TEST(caught.error().applicationCode() == 7U);
}

BOOST_AUTO_TEST_CASE(a_backend_that_is_missing_does_not_read_as_the_handlers_not_found) {
  const Ref<Probe> missing = server->connect<Probe>(addNode().listen(freshAddress()) + "/nobody");
  const Error error = errorOf([&](NoteCall) -> Task<> { (co_await missing.echoRequest().send()).value(); });
  BOOST_TEST(failed(Status(error), ErrorCode::Failed, Delivery::Delivered, "no actor is published"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
