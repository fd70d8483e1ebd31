// GPU memory in calls and in messages. These hold on a real GPU too.
#include <conformance/worker_rig.h>

#include "gpu_rig.h"

namespace errand::test {
namespace {

struct GpuCalls : WithGpu, Pair {};
struct GpuMessages : WithGpu, WorkerPair {};

/// The pieces of `whole`, last first.
std::vector<MutableBytes> reversedPages(MutableBytes whole, size_t pageBytes) {
  std::vector<MutableBytes> pages;
  for (size_t end = whole.size(); end > 0; end -= pageBytes)
    pages.push_back(whole.subspan(end - pageBytes, pageBytes));
  return pages;
}

BOOST_AUTO_TEST_SUITE(gpu)

BOOST_FIXTURE_TEST_CASE(a_field_goes_between_any_two_of_host_and_gpu, GpuCalls) {
  for (const Ref<Probe>& target : {probe, Ref<Probe>(actor.ref())}) {
    for (const size_t sizeBytes : {size_t{1}, 40 * kKiB, cappedBytes(9 * kMiB) + 5}) {
      const auto bytes = pattern(sizeBytes, sizeBytes);
      const Buffer from = upload(bytes), first = upload(canary(sizeBytes)),
                   second = upload(canary(sizeBytes));
      std::vector<std::byte> onHost(sizeBytes);
      fetchWith(actor, [&](IncomingBulk& bulk) { return bulk.readInto(first); });
      BOOST_TEST(succeeded(finish(sendBulk(target, Source(from.bytes(), *cuda)))));
      fetchWith(actor, [&](IncomingBulk& bulk) { return bulk.readInto(second); });
      BOOST_TEST(succeeded(finish(sendBulk(target, Source(bytes)))));
      fetchWith(actor, [&](IncomingBulk& bulk) { return bulk.readInto(onHost); });
      BOOST_TEST(succeeded(finish(sendBulk(target, Source(from.bytes(), *cuda)))));
      BOOST_TEST((holds(first.bytes(), bytes) && holds(second.bytes(), bytes) && Pieces::same(onHost, bytes)),
                 sizeBytes << " bytes");
    }
  }
}

BOOST_FIXTURE_TEST_CASE(scattered_pages_move_without_the_loop_waiting_for_the_gpu, GpuCalls) {
  const size_t pageBytes = 16 * kKiB, sizeBytes = cappedBytes(5 * kMiB);
  const auto bytes = pattern(sizeBytes, 1);
  const Buffer from = upload(bytes), into = upload(canary(sizeBytes));
  const auto theirs = reversedPages(from.bytes(), pageBytes), ours = reversedPages(into.bytes(), pageBytes);
  const uint64_t blocking = cuda_model::present() ? cuda_model::count("blocking") : 0;
  fetchWith(actor, [&](IncomingBulk& bulk) { return bulk.readInto(Destination(ours, *cuda)); });
  BOOST_TEST(succeeded(finish(sendBulk(probe, BulkSource(theirs).in(*cuda)))));
  if (cuda_model::present()) BOOST_TEST(cuda_model::count("blocking") == blocking);
  BOOST_TEST(holds(into.bytes(), bytes));
  if (expectedTransport == "shm") BOOST_TEST(server->counters().bytesDeviceCopied == sizeBytes);
  if (expectedTransport == "tcp") BOOST_TEST(server->counters().bytesDeviceStaged == sizeBytes);
}

BOOST_FIXTURE_TEST_CASE(pages_of_a_pool_on_the_gpu_are_kept_passed_on_and_returned, GpuCalls) {
  const size_t pageBytes = 64 * kKiB, pages = 20;
  const auto bytes = pattern(pages * pageBytes, 2);
  const PagePool pool(cuda->allocate(2 * pages * pageBytes).value(), pageBytes);
  Node& tail = addNode();
  const auto last = tail.spawn<Prober>();
  tail.publish("probe", last);
  const Ref<Probe> next = connect(*server, tail.listen(freshAddress()));
  const Buffer replica = upload(canary(bytes.size()));
  fetchWith(last, [&](IncomingBulk& bulk) { return bulk.readInto(replica); });
  actor->onScript = [&](NoteCall call) -> Task<> {
    std::vector<Buffer> kept = pool.take(pages).value();
    BulkCopy copy = bulkOf(call).tee(kept);
    (co_await sendBulk(next, std::move(copy.source))).value();
    (co_await copy.stored).value();
    call.results().setBulk(call.attach(std::move(kept)));
  };
  auto request = probe.scriptRequest();
  request.setBulk(request.attach(upload(bytes)));
  const NoteReply reply = finish(request.send()).value();
  const Buffer back = finish(bulkOf(reply).read(*cuda)).value();
  BOOST_TEST((holds(replica.bytes(), bytes) && holds(back.bytes(), bytes)));
  until([&] { return pool.freePages() == 2 * pages; });
}

BOOST_FIXTURE_TEST_CASE(another_process_gets_gpu_memory_and_returns_it, GpuCalls) {
  const Ref<Probe> child = connect(*client, startChild(kGpuServer).address);
  const auto bytes = pattern(cappedBytes(3 * kMiB), 3);
  const Buffer back = upload(canary(bytes.size()));
  auto request = child.scriptRequest();
  request.setTag(2);
  request.setBulk(request.attach(upload(bytes)));
  BOOST_TEST(succeeded(finish(request.receiveInto(&Note::Reader::getBulk, back).send())));
  BOOST_TEST(holds(back.bytes(), bytes));
  if (expectedTransport != "shm") return;
  BOOST_TEST(client->counters().bytesDeviceCopied == bytes.size());
  BOOST_TEST(client->counters().bytesDeviceStaged == 0U);
  if (cuda_model::present()) until([] { return cuda_model::count("opened") == 0; });
}

BOOST_FIXTURE_TEST_CASE(a_transfer_waits_for_the_work_on_a_stream, GpuCalls) {
  const auto bytes = pattern(kMiB, 4);
  const Buffer from = upload(canary(kMiB)), into = upload(canary(kMiB));
  const Ref<Probe> other = addActor("other").second;
  UserStream producer, consumer;
  producer.shut();
  producer.write(from.bytes(), bytes);
  // What still uses the destination must not overwrite what arrives.
  consumer.shut();
  consumer.write(into.bytes(), canary(kMiB));
  fetchWith(actor, [&](IncomingBulk& bulk) {
    return bulk.readInto(BulkDestination(into).in(cuda->after(consumer.handle())));
  });
  PendingNote call = sendBulk(probe, Source(from.bytes(), cuda->after(producer.handle())));
  for (UserStream* stream : {&producer, &consumer}) {
    runFor(20ms);
    BOOST_TEST(echoes(other));
    BOOST_TEST(!call.ready());
    stream->open();
  }
  BOOST_TEST(succeeded(finish(call)));
  BOOST_TEST(holds(into.bytes(), bytes));
}

BOOST_FIXTURE_TEST_CASE(work_on_a_stream_waits_for_a_transfer_however_that_ends, GpuCalls) {
  const auto bytes = std::make_shared<std::vector<std::byte>>(pattern(kMiB, 5));
  const Buffer into = upload(canary(kMiB)), result = upload(canary(kMiB));
  UserStream stream;
  actor->answerWithBulk(bytes);
  for (const bool cancelled : {false, true}) {
    pause(*server);
    PendingNote call =
        probe.scriptRequest()
            .receiveInto(&Note::Reader::getBulk, BulkDestination(into).in(cuda->between(stream.handle())))
            .send();
    stream.copy(result.bytes(), into.bytes());
    runFor(20ms);
    BOOST_TEST(!stream.idle());
    if (cancelled) call.cancel();
    resume(*server);
    BOOST_TEST(finish(call).ok() == !cancelled);
    until([&] { return stream.idle(); });
    BOOST_TEST(holds(result.bytes(), *bytes));
  }
}

BOOST_FIXTURE_TEST_CASE(the_fields_of_one_call_share_a_stream, GpuCalls) {
  const auto bytes = std::make_shared<std::vector<std::byte>>(pattern(kMiB, 5));
  const Buffer unread = upload(canary(kMiB)), from = upload(*bytes), into = upload(canary(kMiB));
  Buffer spare = upload(canary(kMiB));
  UserStream stream;
  CudaMemory& between = cuda->between(stream.handle());
  actor->onScript = [](NoteCall call) -> Task<> {
    call.results().setBulk(call.attach((co_await bulkOf(call).read()).value()));
  };
  auto request = probe.scriptRequest();
  request.receiveInto(&Note::Reader::getBulk, BulkDestination(into).in(between));
  (void)request.attach(Source(unread.bytes(), between));
  request.setBulk(request.attach(Source(from.bytes(), between)));
  PendingNote call = request.send();
  stream.write(from.bytes(), canary(kMiB));
  // Freeing it now would wait for the stream, which waits for this thread.
  spare = {};
  BOOST_TEST(succeeded(finish(call)));
  until([&] { return stream.idle(); });
  BOOST_TEST(holds(into.bytes(), *bytes));
}

BOOST_FIXTURE_TEST_CASE(gpu_memory_cannot_be_exposed, GpuMessages) {
  const Buffer onDevice = upload(canary(kMiB));
  BOOST_TEST(
      failed(receiver->expose(onDevice.bytes(), {.read = true}), ErrorCode::InvalidArgument, "wrong kind"));
}

BOOST_FIXTURE_TEST_CASE(a_receive_that_is_cancelled_lets_its_stream_go, GpuMessages) {
  const Buffer into = upload(canary(kMiB));
  UserStream stream;
  auto receive = receiver->receiveTag({.tag = 1}, Destination(into.bytes(), cuda->between(stream.handle())));
  BOOST_TEST(!stream.idle());
  receive.cancel();
  until([&] { return stream.idle(); });
}

BOOST_FIXTURE_TEST_CASE(memory_of_the_wrong_kind_is_an_error_by_name, GpuCalls) {
  const Buffer onDevice = upload(pattern(kMiB, 6));
  std::vector<std::byte> onHost(kMiB);
  const auto refused = [&](BulkSource source, std::string_view words) {
    return failed(finish(sendBulk(probe, std::move(source))), ErrorCode::InvalidArgument,
                  Delivery::NotDelivered, words);
  };
  BOOST_TEST(refused(std::array<Bytes, 2>{onHost, onDevice.bytes()}, "was passed as host memory"));
  BOOST_TEST(refused(Source(onHost, *cuda), "is on no GPU"));
  BOOST_TEST(refused(Source(Bytes(onDevice.data() + 1, 64 * kMiB), *cuda), "past the end"));
  BOOST_TEST(
      refused(std::array<SharedBuffer, 2>{upload(onHost), client->allocate(8).value()}, "different kinds"));
  auto request = probe.scriptRequest();
  request.setBulk(request.attach(onDevice.bytes().first(8)));
  BOOST_TEST(failed(finish(request.send()), ErrorCode::InvalidArgument, "wrong kind"));
  auto oneWay = probe.scriptRequest();
  oneWay.setBulk(oneWay.attach(Source(onDevice.bytes(), *cuda)));
  BOOST_TEST(failed(finish(oneWay.sendOneWay()), ErrorCode::InvalidArgument, "give it an owner"));
  fetchWith(actor, [&](IncomingBulk& bulk) { return bulk.readInto(onDevice.bytes()); });
  BOOST_TEST(failed(finish(sendBulk(probe, Source(onHost))), ErrorCode::InvalidArgument, "wrong kind"));
  BOOST_TEST(failed(CudaMemory::open(999), ErrorCode::Failed, "CUDA_ERROR_INVALID_DEVICE"));
}

BOOST_FIXTURE_TEST_CASE(gpu_memory_that_is_handed_back_is_never_written_again, GpuCalls) {
  const size_t sizeBytes = cappedBytes(12 * kMiB);
  const auto marks = canary(sizeBytes);
  const Buffer from = upload(pattern(sizeBytes, 7)), into = upload(marks);
  UserStream eraser;
  answerWith(actor, [&] { return BulkSource(Source(from.bytes(), *cuda), nullptr); });
  for (const int turns : {0, 2, 8}) {
    const NoteReply reply = finish(probe.scriptRequest().send()).value();
    {
      Pending<void> fetching = bulkOf(reply).readInto(into);
      for (int i = 0; i < turns; ++i) turn();
      // Dropping it may cost an RDMA connection.
      if (expectedTransport != "shm" && expectedTransport != "tcp") {
        fetching.cancel();
        (void)finish(fetching);
      }
    }
    eraser.write(into.bytes(), marks);
    untilAtRest();
    eraser.synchronize();
    BOOST_TEST(holds(into.bytes(), marks));
  }
}

BOOST_FIXTURE_TEST_CASE(messages_and_gets_and_puts_take_gpu_memory, GpuMessages) {
  for (const size_t sizeBytes : {size_t{64}, 100 * kKiB, kMiB + 3}) {
    const auto bytes = pattern(sizeBytes, 8);
    const Buffer from = upload(bytes);
    for (const Protocol protocol : kProtocols) {
      const Buffer into = upload(canary(sizeBytes));
      auto received = receiver->receiveTag({.tag = 1}, Destination(into.bytes(), *cuda));
      BOOST_TEST(
          succeeded(finish(out.sendTag(1, from.bytes(), {.protocol = protocol, .memory = cuda.get()}))));
      BOOST_TEST(succeeded(finish(received)));
      BOOST_TEST(holds(into.bytes(), bytes));
    }
    auto region = canary(sizeBytes);
    const ExposedMemory exposed = receiver->expose(region, {.read = true, .write = true}).value();
    const Buffer back = upload(canary(sizeBytes));
    BOOST_TEST(succeeded(finish(out.put(exposed.key(), 0, Source(from.bytes(), *cuda)))));
    BOOST_TEST(succeeded(finish(out.get(exposed.key(), 0, Destination(back.bytes(), *cuda)))));
    BOOST_TEST((Pieces::same(region, bytes) && holds(back.bytes(), bytes)));
  }
  const Buffer onDevice = upload(canary(kMiB));
  BOOST_TEST(failed(finish(out.sendTag(1, onDevice.bytes())), ErrorCode::InvalidArgument, "wrong kind"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
