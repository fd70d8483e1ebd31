// A node against a peer that speaks raw bytes: well, badly, or not at all.
#include "wire_rig.h"

#include <random>

namespace errand::test {
namespace {

BOOST_AUTO_TEST_SUITE(wire)

BOOST_FIXTURE_TEST_CASE(a_newer_peer_gets_the_common_version_and_its_unknown_fields_are_ignored, Served) {
  const std::string unknown = field(999, "010203") + field(0xffff, "");
  const auto mock = mockAt(0);
  mock->send(frame(kHello, greeting(1, 9, "pigeon,tcp") + unknown + field(1, "ffffffffffffffff")));
  BOOST_TEST(matches(mock->receive(), "8f000000 02000000" + std::string(kGoldenGreeting)));
  mock->send(frame(kOffer, unknown + field(11, hexOfText("pigeon"))));
  BOOST_TEST(contains(mock->receive(), hexOfText("does not have it enabled")));
  mock->send(frame(kSelect, unknown) + hex(kGoldenBind) +
             message(kCall, kSync, hex(kCallHeader) + unknown, kParams));
  BOOST_TEST(contains(mock->receive(), hex("00000001 00000000") + hex(kParams)));
}

BOOST_FIXTURE_TEST_CASE(a_caller_ignores_unknown_fields, Mocked) {
  auto call = sendEcho(ref, 42);
  mock.send(frame(kWelcome, greeting() + field(999, "01")));
  for (const uint32_t kind : {kHello, kSelect, kMessage, kMessage})
    BOOST_TEST(kindOf(mock.receive()) == kind);
  mock.send(message(kReply, 0, "00000001 00000000" + field(999, "0102"), kParams));
  BOOST_TEST(call.wait()->getValue() == 42U);
}

BOOST_FIXTURE_TEST_CASE(an_unknown_error_code_reads_as_failed, Mocked) {
  auto call = sendEcho(ref, 42);
  mock.send(frame(kWelcome, greeting()));
  for (const uint32_t kind : {kHello, kSelect, kMessage, kMessage})
    BOOST_TEST(kindOf(mock.receive()) == kind);
  mock.send(message(kReply, 0, "00000001 0201 0000", ""));
  BOOST_TEST(failed(call.wait(), ErrorCode::Failed));
}

BOOST_FIXTURE_TEST_CASE(a_deadline_does_not_move_while_the_request_waits_to_be_sent, Served) {
  const TimePoint deadline = simulation.now() + 1s;
  auto request = ref.waitRequest();
  request.deadline(deadline);
  simulation.runFor(900ms);
  BOOST_TEST(failed(request.send().wait(), ErrorCode::DeadlineExceeded));
  BOOST_TEST((simulation.now() >= deadline && simulation.now() < deadline + 50ms));
}

BOOST_FIXTURE_TEST_CASE(a_dialler_with_no_common_version_is_told_both, Served) {
  for (const auto& [oldest, newest, words] : {std::tuple{3, 4, "versions 3 to 4"}, {1, 1, "version 1"}}) {
    const auto mock = mockAt(0);
    mock->send(frame(kHello, greeting(oldest, newest)));
    BOOST_TEST(mock->awaitClose());
    BOOST_TEST(contains(mock->unreadText(),
                        "the dialler speaks " + std::string(words) + ", and the listener version 2"));
    BOOST_TEST(kindOf(mock->receive()) == kReject);
  }
  checkOnlyTheGoodClientIsLeft();
}

BOOST_FIXTURE_TEST_CASE(a_listener_with_no_common_version_fails_the_call_naming_both, Mocked) {
  auto call = sendEcho(ref, 1);
  mock.send(frame(kWelcome, greeting(1, 1)));
  BOOST_TEST(failed(call.wait(), ErrorCode::Protocol, Delivery::NotDelivered,
                    "the dialler speaks version 2, and the listener version 1"));
}

BOOST_AUTO_TEST_CASE(a_listener_that_answers_wrongly_fails_the_call_as_not_delivered) {
  for (const auto& [answer, code, words] :
       {std::tuple{hexOfText("HTTP/1.1 400 Bad Request\r\n\r\n"), ErrorCode::Protocol,
                   "does not speak Errand's"},
        {frame(kHello, greeting()), ErrorCode::Protocol, "unexpected frame"},
        {frame(kWelcome, greeting().substr(0, 60)), ErrorCode::Protocol, "malformed"},
        {frame(kWelcome, greeting(2, 2, "pigeon")), ErrorCode::Disconnected, "no transport works"},
        {frame(kReject, field(13, "c8") + field(14, hexOfText("go\x1b"))), ErrorCode::Failed, "go\\x1b"},
        {frame(kWelcome, greeting()).substr(0, 40), ErrorCode::Disconnected, "connectTimeout"}}) {
    Mocked rig;
    auto call = sendEcho(rig.ref, 1);
    rig.mock.send(answer);
    BOOST_TEST(failed(call.wait(), code, Delivery::NotDelivered, words));
  }
}

BOOST_FIXTURE_TEST_CASE(a_frame_that_breaks_the_rules_fails_that_connection_alone, Served) {
  const std::string pulled =
      message(kCall, kSync | kExtended, kCallHeader, extent(64, 0, 1) + word(64) + word(0));
  const std::tuple<int, const char*, std::string> breaches[] = {
      {0, "another protocol", hexOfText("GET / HTTP/1.1\r\n\r\n")},
      {0, "a wrong magic", frame(kHello, "00" + greeting().substr(2))},
      {0, "a field past the end", frame(kHello, greeting() + "0100ff00")},
      {0, "too little credit", frame(kHello, greeting() + field(5, word(64)))},
      {0, "a call before the greeting", hex(kGoldenCall)},
      {0, "a chunk before the greeting", frame(kChunk, word(1) + word(0) + "00")},
      {1, "a second greeting", frame(kHello, greeting())},
      {1, "an answer to no offer", frame(kAnswer)},
      {1, "a probe on the stream", frame(kProbe)},
      {1, "endless offers", frame(kOffer) + frame(kOffer) + frame(kOffer)},
      {1, "a call before the selection", hex(kGoldenCall)},
      {2, "an unknown kind", frame(0x7f, notice(1))},
      {2, "a late greeting", frame(kHello, greeting())},
      {2, "an oversized frame", "f9ff0000 10000100"},
      {2, "a short prefix", frame(kMessage, "0000")},
      {2, "a header past the end", frame(kMessage | kCall << 16, word(64) + word(0))},
      {2, "an oversized header", message(kCall, 0, std::string(2 * 4104, '0'), "")},
      {2, "credit that was never taken", frame(kAck, "00000000 01000000")},
      {2, "an ack of what was never sent", frame(kAck, "05000000 00000000")},
      {2, "a hold of what was never sent", frame(kHold, notice(9))},
      {2, "a refusal of what was never sent", frame(kRefuse, notice(9, 1))},
      {2, "more refusals than messages", frame(kRefuse, notice(0, 1))},
      {2, "a goodbye with no reason", frame(kGoodbye, notice(0))},
      {2, "a short pull", frame(kPull, word(1))},
      {2, "a channel bound twice", hex(kGoldenBind)},
      {2, "a channel that skips ahead", message(kBind, 0, word(9) + word(0), hexOfText("echo"))},
      {2, "too many attachments", message(kCall, kExtended, kCallHeader, extent(0, 4097, 0))},
      {2, "attachments that were never announced", message(kCall, kExtended, kCallHeader, extent(0, 129, 0))},
      {2, "parts that skip ahead", frame(kParts, word(1) + word(8))},
      {2, "too many parts", frame(kParts, word(0) + std::string(2 * 8 * 3969, '0'))},
      {2, "keys on a link that has no reads",
       message(kCall, kExtended, kCallHeader, extent(0, 1, 0) + word(8) + word(3ULL << 32))},
      {2, "a window that closes", frame(kWindow, word(9)) + frame(kWindow, word(8))},
      {2, "a chunk outside the window", frame(kChunk, word(2) + word(0) + word(0))},
      {2, "a missing RTS", message(kCall, kExtended, kCallHeader, extent(0, 1, 0))},
      {2, "an RTS of another size",
       message(kCall, kExtended, kCallHeader, extent(64, 0, 1) + word(8) + word(0))},
      {2, "more payload than announced",
       message(kCall, kExtended, kCallHeader, extent(8, 0, 0) + hex(kParams))},
      {2, "a fragment past the end",
       message(kCall, kExtended, kCallHeader, extent(8, 0, 0)) + frame(kFragment, kParams)},
      {2, "too much in fragments",
       message(kCall, kExtended, kCallHeader, extent(0, 1, 0) + word(262145) + word(2ULL << 32))},
      {2, "an unknown transfer mode",
       message(kCall, kExtended, kCallHeader, extent(0, 1, 0) + word(8) + word(4ULL << 32) + word(0))},
      {2, "regions for an attachment that comes in fragments",
       message(kCall, kExtended, kCallHeader,
               extent(0, 1, 0) + word(16) + word(2ULL << 32 | 1) + word(8) + word(0) + word(0) + word(0))},
      {2, "a chunk out of place", pulled + frame(kChunk, word(2) + word(8 << 16) + word(0))},
      {2, "a chunk past the end", pulled + frame(kChunk, word(2) + word(0) + std::string(2 * 72, '0'))},
  };
  for (const auto& [stage, what, bytes] : breaches) {
    BOOST_TEST_CONTEXT(what) {
      const auto mock = mockAt(stage);
      mock->send(bytes);
      BOOST_TEST(mock->awaitClose());
      checkOnlyTheGoodClientIsLeft();
    }
  }
}

BOOST_AUTO_TEST_CASE(a_peer_that_sends_past_its_credit_and_never_reads_is_cut_off) {
  Options options = pinnedOptions();
  options.creditBytes = 256 << 10;
  Served rig(options);
  const auto mock = rig.mockAt(2);
  // All within one turn of the server, so that it has had no chance to return any.
  rig.simulation.stall("server", 1ms);
  std::string flood;
  for (int i = 0; i < 1000; ++i) flood += frame(kFragment);
  mock->send(flood + flood);
  BOOST_TEST(mock->awaitClose());
  BOOST_TEST(contains(mock->unreadText(), "broke the protocol"));
  rig.checkOnlyTheGoodClientIsLeft();
}

BOOST_FIXTURE_TEST_CASE(a_malformed_call_in_a_sound_frame_fails_that_call_alone, Served) {
  for (const auto& [bytes, words] :
       {std::pair{message(kCall, kSync, "1122", ""), "malformed"},
        {message(kCall, kSync, "1122334455667788 00000001 07000000 00000000 0000 0000", kParams),
         "malformed"},
        {message(kCall, kSync, "1122334455667788 00000001 00000000 00000000 0900 0000", kParams),
         "no such method"},
        {message(kCall, kSync, kCallHeader, "010203"), "do not add up"},
        {message(kCall, kSync, hex(kCallHeader) + field(1, "01000000 09000000"), kParams), "do not add up"},
        {message(kCall, kSync, hex(kCallHeader) + field(1, "00000000 02000000"), kParams), "do not add up"},
        {message(kCall, kSync, kCallHeader, "fcff000001000000"), "out-of-bounds"},
        {message(kCall, kSync | kExtended, kCallHeader, extent(512 << 20, 0, 0)), "maxMessageBytes"},
        {message(kReply, kSync, "00000001 00000000", ""), "answers no call"},
        {message(0xabc, kSync, "", ""), "no handler"}}) {
    const auto mock = mockAt(2);
    mock->send(bytes);
    BOOST_TEST(!mock->awaitClose(1ms), words);
    BOOST_TEST(contains(mock->unreadText(), words));
    mock->send(message(kCall, kSync, kCallHeader, kParams));
    simulation.runFor(1ms);
    BOOST_TEST(contains(hexOfText(mock->unreadText()), hex(kParams)));
  }
  checkOnlyTheGoodClientIsLeft();
}

BOOST_FIXTURE_TEST_CASE(a_conversation_that_is_cut_off_or_damaged_at_any_byte_leaves_nothing_behind, Served) {
  const std::string whole = frame(kHello, greeting()) + hex(kGoldenSelect) + hex(kGoldenBind) +
                            hex(kGoldenCall) +
                            message(kCall, kSync | kExtended, kCallHeader,
                                    extent(16, 1, 1) + word(16) + word(0) + word(9) + word(0)) +
                            frame(kChunk, word(3) + word(0) + hex(kParams));
  std::mt19937_64 dice;
  for (size_t at = 0; at <= whole.size(); at += 2) {
    const std::string damaged = std::string(whole).replace(at, 2, hexOfNumber(dice(), 1));
    for (const std::string& bytes : {whole.substr(0, at), damaged}) {
      const auto mock = mockAt(0);
      mock->send(bytes);
      simulation.runFor(1ms);
    }
    BOOST_TEST_CONTEXT("byte " << at / 2) checkOnlyTheGoodClientIsLeft();
  }
}

BOOST_FIXTURE_TEST_CASE(a_peer_that_is_silent_in_the_handshake_is_dropped_at_connect_timeout, Served) {
  for (const int stage : {0, 1}) {
    const auto mock = mockAt(stage);
    BOOST_TEST(!mock->awaitClose(server.node.options().connectTimeout - 1ms));
    BOOST_TEST(mock->awaitClose(2ms));
  }
  checkOnlyTheGoodClientIsLeft();
}

BOOST_FIXTURE_TEST_CASE(a_peer_that_is_silent_while_it_is_awaited_is_pinged_and_then_dropped, Mocked) {
  auto call = sendEcho(ref, 1);
  mock.send(frame(kWelcome, greeting()));
  const TimePoint start = simulation.now();
  BOOST_TEST(failed(call.wait(), ErrorCode::Disconnected, Delivery::Unknown, "silent for peerTimeout"));
  const Duration timeout = client.options().peerTimeout;
  BOOST_TEST((simulation.now() - start >= timeout && simulation.now() - start <= timeout * 6 / 5 + 10ms));
  BOOST_TEST(contains(hexOfText(mock.unreadText()), frame(kAck | 0x100, word(0))));
}

BOOST_AUTO_TEST_CASE(silent_peers_make_way_at_max_handshakes) {
  Options options = pinnedOptions();
  options.maxHandshakes = 3;
  Served rig(options);
  std::vector<std::unique_ptr<MockPeer>> silent(8);
  for (auto& mock : silent) mock = rig.mockAt(0);
  BOOST_TEST(!silent[0]->awaitClose(50ms));
  for (size_t i = 0; i < silent.size(); ++i)
    BOOST_TEST(silent[i]->awaitClose(300ms) == (i < 5), "peer " << i);
  BOOST_TEST(rig.server.node.gauges().connections == 4U);
  {
    Node late(pinnedOptions(), rig.simulation.environment("late"));
    BOOST_TEST(succeeded(sendEcho(late.connect<Echo>("server:7000/echo"), 1).wait()));
  }
  silent.clear();
  rig.checkOnlyTheGoodClientIsLeft();
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
