// Active messages: what a handler sees, what it can decide, and the other ways to receive.
#include "worker_rig.h"

namespace errand::test {
namespace {

constexpr uint32_t kId = 3;

struct ActivePair : WorkerPair {
  /// Runs `exchange(data, options)` for each size and protocol. The data's seed is its size.
  void forEveryForm(const std::function<void(const ByteList&, SendOptions)>& exchange) {
    for (const size_t size : kSizes) {
      for (const Protocol protocol : kProtocols) {
        BOOST_TEST_INFO_SCOPE(size << " bytes, protocol " << static_cast<int>(protocol));
        exchange(pattern(size, size), {.protocol = protocol});
      }
    }
  }
  /// The next message, moved out of its handler.
  Message moveOut() {
    std::optional<Message> moved;
    receiver->onMessage(kId, [&](Message& message) { moved = std::move(message); });
    until([&] { return moved.has_value(); });
    receiver->onMessage(kId, nullptr);
    return *std::move(moved);
  }
};

SendOptions synced(SendOptions options) {
  options.sync = true;
  return options;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(active_messages, ActivePair)

BOOST_AUTO_TEST_CASE(one_handler_views_a_payload_whichever_protocol_carries_it) {
  std::optional<bool> intact;
  receiver->onMessage(kId, [&](Message& message) {
    BOOST_TEST((message.endpoint() == in));
    BOOST_TEST(isPattern(message.header(), 13, 1));
    message.view([&, size = message.size()](Result<Bytes> data) { intact = isPattern(*data, size, size); });
  });
  forEveryForm([&](const ByteList& data, SendOptions options) {
    Future<> sent = out.send(kId, pattern(13, 1), data, options);
    until([&] { return intact.has_value(); });
    BOOST_TEST(*std::exchange(intact, std::nullopt));
    BOOST_TEST(succeeded(finish(sent)));
  });
}

BOOST_AUTO_TEST_CASE(a_small_payload_is_viewed_within_the_handler_and_answered) {
  receiver->onMessage(kId, [&](Message& message) {
    bool viewed = false;
    message.view([&](Result<Bytes> data) {
      viewed = message.endpoint().send(0, message.header(), *data, {.copy = true}).result().ok();
    });
    BOOST_TEST(viewed);
  });
  Future<Buffer> answer;
  sender->onMessage(0, [&](Message& message) { answer = message.keep(); });
  const ByteList data = pattern(64, 2);
  const Future<> sent = out.send(kId, {}, data);
  BOOST_TEST(isPattern(finish(answer)->bytes(), 64, 2));
}

BOOST_AUTO_TEST_CASE(a_handler_keeps_the_payload_or_directs_it) {
  Future<Buffer> kept;
  Future<> directed;
  ByteList into;
  receiver->onMessage(0, [&](Message& message) { kept = message.keep(); });
  receiver->onMessage(1, [&](Message& message) {
    into.resize(message.size());
    directed = message.receive(into);
  });
  forEveryForm([&](const ByteList& data, SendOptions options) {
    Future<> sent[] = {out.send(0, {}, data, options), out.send(1, {}, data, synced(options))};
    BOOST_TEST(isPattern(finish(kept)->bytes(), data.size(), data.size()));
    BOOST_TEST(succeeded(finish(directed)));
    BOOST_TEST((into == data));
    for (Future<>& each : sent) BOOST_TEST(succeeded(finish(each)));
  });
}

BOOST_AUTO_TEST_CASE(each_fragment_is_reported_in_place_before_the_end) {
  forEveryForm([&](const ByteList& data, SendOptions options) {
    ByteList into = canary(data.size());
    uint64_t reportedBytes = 0;
    size_t fragments = 0;
    Future<> received;
    const auto onFragment = [&](uint64_t offset, uint64_t size) {
      BOOST_TEST((offset == reportedBytes && size > 0 && !received.ready()));
      BOOST_TEST(std::memcmp(&into[offset], &data[offset], size) == 0);
      reportedBytes += size;
      ++fragments;
    };
    receiver->onMessage(
        kId, [&](Message& message) { received = message.receive(into, {.onFragment = onFragment}); });
    Future<> sent = out.send(kId, {}, data, options);
    BOOST_TEST(succeeded(finish(received)));
    BOOST_TEST(reportedBytes == data.size());
    if (data.size() > kMiB && options.protocol == Protocol::Eager) BOOST_TEST(fragments > 1U);
    BOOST_TEST(succeeded(finish(sent)));
  });
}

BOOST_AUTO_TEST_CASE(a_fragment_callback_can_drop_its_own_receive) {
  ByteList into(kMiB);
  int calls = 0;
  Future<> received;
  const auto onFragment = [&](uint64_t, uint64_t) {
    ++calls;
    received = {};
    fillCanary(into);
  };
  receiver->onMessage(
      kId, [&](Message& message) { received = message.receive(into, {.onFragment = onFragment}); });
  const ByteList data = pattern(kMiB, 1);
  BOOST_TEST(succeeded(finish(out.send(kId, {}, data, {.protocol = Protocol::Eager}))));
  settle();
  BOOST_TEST(calls == 1);
  BOOST_TEST(isCanary(into));
}

BOOST_AUTO_TEST_CASE(a_message_that_is_moved_out_is_decided_later) {
  forEveryForm([&](const ByteList& data, SendOptions options) {
    Future<> sent = out.send(kId, pattern(100, 1), data, synced(options));
    Message message = moveOut();
    settle();
    BOOST_TEST(!sent.ready());
    BOOST_TEST(isPattern(finish(message.keep())->bytes(), data.size(), data.size()));
    BOOST_TEST(isPattern(message.header(), 100, 1));
    BOOST_TEST(failed(message.keep().result(), ErrorCode::InvalidArgument, "already"));
    BOOST_TEST(succeeded(finish(sent)));
  });
}

BOOST_AUTO_TEST_CASE(a_handler_that_ignores_the_payload_accepts_the_message) {
  receiver->onMessage(kId, [](Message&) {});
  forEveryForm([&](const ByteList& data, SendOptions options) {
    BOOST_TEST(succeeded(finish(out.send(kId, {}, data, synced(options)))));
  });
}

BOOST_AUTO_TEST_CASE(a_refusal_now_or_later_reaches_the_sender) {
  const Error why(ErrorCode::PermissionDenied, "not today");
  receiver->onMessage(0, [&](Message& message) { message.refuse(why); });
  forEveryForm([&](const ByteList& data, SendOptions options) {
    BOOST_TEST(failed(finish(out.send(0, {}, data, synced(options))), why.code(), Delivery::NotDelivered,
                      address + " not delivered: not today"));
    Future<> sent = out.send(kId, {}, data, synced(options));
    moveOut().refuse(why);
    BOOST_TEST(failed(finish(sent), why.code(), Delivery::NotDelivered, "not today"));
    sent = out.send(kId, {}, data, synced(options));
    moveOut();
    BOOST_TEST(
        (data.empty() ? succeeded(finish(sent)) : failed(finish(sent), ErrorCode::Declined, "dropped")));
  });
}

BOOST_AUTO_TEST_CASE(a_refusal_of_a_send_that_has_finished_is_reported_as_a_loss) {
  std::vector<Status> losses;
  sender->onLoss([&](const Endpoint& endpoint, const Error& error) {
    BOOST_TEST((endpoint == out));
    losses.emplace_back(error);
  });
  const ByteList data = pattern(64, 1);
  BOOST_TEST(succeeded(out.send(99, {}, data).result()));
  BOOST_TEST(succeeded(out.send(kId, {}, data).result()));
  Message message = moveOut();
  settle();
  message.refuse(Error(ErrorCode::Failed, "on second thoughts"));
  until([&] { return losses.size() == 2; });
  BOOST_TEST(failed(losses[0], ErrorCode::Unimplemented, Delivery::NotDelivered, "no handler"));
  BOOST_TEST(failed(losses[1], ErrorCode::Failed, Delivery::NotDelivered, "on second thoughts"));
}

BOOST_FIXTURE_TEST_CASE(a_lack_of_memory_reaches_the_sender, WorkerRig) {
  receiverOptions.maxBufferBytes = kMiB;
  start();
  Future<Buffer> kept;
  receiver->onMessage(kId, [&](Message& message) { kept = message.keep(); });
  const ByteList data(2 * kMiB);
  for (const Protocol protocol : kProtocols) {
    BOOST_TEST(failed(finish(out.send(kId, {}, data, {.protocol = protocol, .sync = true})),
                      ErrorCode::TooLarge, Delivery::NotDelivered, "maxBufferBytes"));
    BOOST_TEST(failed(kept.result(), ErrorCode::TooLarge));
  }
}

BOOST_AUTO_TEST_CASE(an_exception_from_a_handler_refuses_the_message) {
  receiver->onMessage(kId, [](Message&) { throw std::runtime_error("out of cheese"); });
  forEveryForm([&](const ByteList& data, SendOptions options) {
    BOOST_TEST(failed(finish(out.send(kId, {}, data, synced(options))), ErrorCode::Failed, "out of cheese"));
    ++expectedCallbackExceptions;
  });
}

BOOST_AUTO_TEST_CASE(a_header_of_any_size_up_to_the_limit_arrives_whole) {
  const std::string owner(64, 'o');
  size_t headerBytes = 0;
  int intact = 0;
  const auto check = [&](Message& message) { intact += isPattern(message.header(), headerBytes, 1) ? 1 : 0; };
  receiver->onMessage(kId, check);
  receiver->onMessage({owner, 1}, check);
  const ByteList data(100'000);
  for (const size_t size : {size_t{0}, size_t{1}, size_t{9}, size_t{129}, out.maxHeaderBytes()}) {
    const ByteList header = pattern(headerBytes = size, 1);
    BOOST_TEST(succeeded(finish(out.send(kId, header, data, {.protocol = Protocol::Eager, .sync = true}))));
    BOOST_TEST(succeeded(finish(out.send({owner, 1}, header, data, {.sync = true}))));
  }
  BOOST_TEST(intact == 10);
  const ByteList tooLong(out.maxHeaderBytes() + 1);
  BOOST_TEST(failed(out.send(kId, tooLong, {}).result(), ErrorCode::TooLarge, "maxHeaderBytes"));
  BOOST_TEST(failed(out.send({"a", 1}, tooLong, {}).result(), ErrorCode::TooLarge, "maxHeaderBytes"));
  BOOST_TEST(failed(out.push(tooLong, {}).result(), ErrorCode::TooLarge, "maxHeaderBytes"));
}

BOOST_AUTO_TEST_CASE(a_header_is_a_copy_and_not_part_of_the_frame) {
  receiver->onMessage(kId, [&](Message& message) {
    const Bytes header = message.header();
    message.view([&](Result<Bytes> data) { BOOST_TEST(data->data() != header.data() + header.size()); });
  });
  const ByteList bytes(16);
  BOOST_TEST(succeeded(finish(out.send(kId, bytes, bytes, {.sync = true}))));
}

BOOST_AUTO_TEST_CASE(handlers_run_in_the_order_sent_whatever_the_protocol) {
  std::vector<uint64_t> sizes, seen;
  receiver->onMessage(kId, [&](Message& message) { seen.push_back(message.size()); });
  const ByteList data(kMiB + 3);
  std::vector<Future<>> sent;
  for (const Protocol protocol : kProtocols) {
    for (const size_t size : kSizes) {
      sent.push_back(out.send(kId, {}, Bytes(data).first(size), {.protocol = protocol}));
      sizes.push_back(size);
    }
  }
  for (Future<>& each : sent) BOOST_TEST(succeeded(finish(each)));
  settle();
  BOOST_TEST(seen == sizes);
}

BOOST_AUTO_TEST_CASE(a_named_receiver_is_found_by_owner_and_id) {
  std::string calls;
  receiver->onMessage({"cache", 1}, [&](Message&) { calls += "a"; });
  receiver->onMessage({"cache", UINT64_MAX}, [&](Message&) { calls += "b"; });
  receiver->onMessage({"", 1}, [&](Message&) { calls += "c"; });
  const auto call = [&](const ReceiverName& name) { return finish(out.send(name, {}, {}, {.sync = true})); };
  for (const ReceiverName& name : {ReceiverName{"", 1}, {"cache", UINT64_MAX}, {"cache", 1}})
    BOOST_TEST(succeeded(call(name)));
  BOOST_TEST(calls == "cba");
  receiver->onMessage({"cache", 1}, nullptr);
  BOOST_TEST(failed(call({"cache", 1}), ErrorCode::Unimplemented, "no receiver 1 of \"cache\""));
}

BOOST_AUTO_TEST_CASE(bad_ids_and_names_are_refused_here) {
  const std::string owner(65, 'o');
  const auto ignore = [](Message&) {};
  BOOST_TEST(
      failed(out.send(kMaxHandlerId + 1, {}, {}).result(), ErrorCode::InvalidArgument, "kMaxHandlerId"));
  BOOST_TEST(failed(out.send({owner, 1}, {}, {}).result(), ErrorCode::InvalidArgument, "64 bytes"));
  BOOST_TEST(
      failed(thrownBy([&] { receiver->onMessage(kMaxHandlerId + 1, ignore); }), ErrorCode::InvalidArgument));
  BOOST_TEST(failed(thrownBy([&] { receiver->onMessage({owner, 1}, ignore); }), ErrorCode::InvalidArgument));
}

BOOST_AUTO_TEST_CASE(a_handler_can_replace_itself) {
  std::string calls;
  receiver->onMessage(kId, [&, mark = std::string(100, 'a')](Message&) {
    receiver->onMessage(kId, [&](Message&) { calls += 'b'; });
    calls += mark.back();
  });
  for (int i = 0; i < 2; ++i) BOOST_TEST(succeeded(out.send(kId, {}, {}).result()));
  settle();
  BOOST_TEST(calls == "ab");
}

BOOST_AUTO_TEST_CASE(pushed_messages_are_pulled_in_order_early_or_late) {
  forEveryForm([&](const ByteList& data, SendOptions options) {
    Future<Message> early = in.pull();
    Future<> sent[] = {out.push(pattern(8, 1), data, options), out.push(pattern(8, 2), data, options),
                       out.push(pattern(8, 3), data, synced(options))};
    settle();
    BOOST_TEST(!sent[2].ready());
    for (uint64_t seed = 1; seed <= 3; ++seed) {
      Message message = (seed == 1 ? early.result() : in.pull().result()).value();
      BOOST_TEST(isPattern(message.header(), 8, seed));
      BOOST_TEST(isPattern(finish(message.keep())->bytes(), data.size(), data.size()));
      BOOST_TEST(succeeded(finish(sent[seed - 1])));
    }
  });
}

BOOST_AUTO_TEST_CASE(each_endpoint_has_its_own_queue_which_outlasts_the_connection) {
  const auto [secondOut, secondIn] = connect(*sender);
  Future<Message> waiting = secondIn.pull();
  const ByteList data = pattern(64, 1);
  Future<> withdrawn = out.push({}, {}, {.sync = true});
  BOOST_TEST(succeeded(out.push({}, data).result()));
  withdrawn.cancel();
  BOOST_TEST(failed(finish(withdrawn), ErrorCode::Cancelled, Delivery::NotDelivered));
  BOOST_TEST(succeeded(finish(out.close())));
  BOOST_TEST(!waiting.ready());
  BOOST_TEST(isPattern(in.pull().result()->keep().result()->bytes(), 64, 1));
  BOOST_TEST(failed(in.pull().result(), ErrorCode::Disconnected));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
