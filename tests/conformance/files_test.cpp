// Ranges of files as the sources and the destinations of bulk fields.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "pieces.h"

namespace errand::test {
namespace {

/// What becomes of this program's reads and writes of one file.
struct Disk {
  std::atomic<int> descriptor = -1;
  std::atomic<bool> stalled = false;
  std::atomic<int> waiting = 0;
  std::atomic<off_t> fullAt = INT64_MAX;

  void spin(int file) {
    if (file != descriptor) return;
    for (++waiting; stalled;) std::this_thread::sleep_for(200us);
    --waiting;
  }
} disk;

struct Files : Pair {
  ~Files() {
    disk.stalled = false;
    disk.descriptor = -1;
    disk.fullAt = INT64_MAX;
  }

  static BulkFile fileWith(Bytes bytes) {
    const int made = memfd_create("test", MFD_CLOEXEC);
    BulkFile file = BulkFile::duplicate(made).value();
    close(made);
    BOOST_TEST_REQUIRE(write(file.descriptor(), bytes.data(), bytes.size()) ==
                       static_cast<ssize_t>(bytes.size()));
    return file;
  }
  static std::vector<std::byte> contentsOf(const BulkFile& file) {
    std::vector<std::byte> bytes(file.size().value());
    BOOST_TEST_REQUIRE(pread(file.descriptor(), bytes.data(), bytes.size(), 0) ==
                       static_cast<ssize_t>(bytes.size()));
    return bytes;
  }
  void storeIn(const BulkFile& file, uint64_t offset = 0) {
    fetchWith(
        actor, [file, offset](IncomingBulk& bulk) { return bulk.readInto(file.range(offset, bulk.size())); },
        &stored);
  }

  std::optional<Status> stored;
};

BOOST_FIXTURE_TEST_SUITE(files, Files)

BOOST_AUTO_TEST_CASE(a_range_of_one_file_goes_to_a_range_of_another) {
  for (const Ref<Probe>& target : {probe, Ref<Probe>(actor.ref())}) {
    for (const size_t sizeBytes : {size_t{0}, size_t{1}, 100 * kKiB, cappedBytes(9 * kMiB) + 3}) {
      const auto bytes = pattern(sizeBytes + 1000, sizeBytes);
      const BulkFile from = fileWith(bytes), into = fileWith(canary(77));
      storeIn(into, 77);
      BOOST_TEST(succeeded(finish(sendBulk(target, from.range(900, sizeBytes)))));
      const auto written = contentsOf(into);
      BOOST_TEST(isCanary(Bytes(written).first(77)));
      BOOST_TEST(Pieces::same(Bytes(written).subspan(77), Bytes(bytes).subspan(900, sizeBytes)));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_file_is_a_result_of_which_only_what_is_fetched_is_read) {
  const auto bytes = pattern(2 * kMiB, 1);
  answerWith(actor, [file = fileWith(bytes)] { return file.range(0, 2 * kMiB); });
  const BulkFile copy = fileWith({});
  BOOST_TEST(succeeded(
      finish(probe.scriptRequest().receiveInto(&Note::Reader::getBulk, copy.range(0, 4 * kMiB)).send())));
  BOOST_TEST(Pieces::same(contentsOf(copy), bytes));

  const std::array ranges{ByteRange{kMiB, 5000}, ByteRange{10, 5000}};
  const NoteReply reply = finish(probe.scriptRequest().send()).value();
  BOOST_TEST(succeeded(finish(bulkOf(reply).readInto(copy.range(0, 10000), ranges))));
  const auto written = contentsOf(copy);
  BOOST_TEST(Pieces::same(Bytes(written).first(5000), Bytes(bytes).subspan(kMiB, 5000)));
  BOOST_TEST(Pieces::same(Bytes(written).subspan(5000, 5000), Bytes(bytes).subspan(10, 5000)));
  BOOST_TEST(server->counters().bytesFileStaged == 2 * kMiB + 10000);
}

BOOST_AUTO_TEST_CASE(a_field_that_comes_unasked_goes_to_a_file) {
  for (const size_t sizeBytes : {size_t{100}, 20 * kKiB, 200 * kKiB}) {
    const auto bytes = pattern(sizeBytes, 2);
    const BulkFile into = fileWith({});
    storeIn(into);
    BOOST_TEST(succeeded(finish(sendBulk(probe, Source(bytes)))));
    BOOST_TEST(Pieces::same(contentsOf(into), bytes));
  }
}

BOOST_AUTO_TEST_CASE(a_copy_in_a_file_is_passed_on_as_it_is_written) {
  const auto bytes = pattern(2 * kMiB, 3);
  const BulkFile kept = fileWith({});
  const auto [replica, unused] = addActor("replica");
  Pieces into(2 * kMiB, 50000);
  fetchWith(replica, [&](IncomingBulk& bulk) { return bulk.readInto(into.list()); });
  actor->onScript = [&, next = Ref<Probe>(replica.ref())](NoteCall call) -> Task<> {
    BulkCopy copy = bulkOf(call).tee(kept.range(0, 2 * kMiB));
    (co_await sendBulk(next, copy.source)).value();
    (co_await copy.stored).value();
  };
  BOOST_TEST(succeeded(finish(sendBulk(probe, Source(bytes)))));
  BOOST_TEST((Pieces::same(contentsOf(kept), bytes) && into.hold(bytes)));
}

BOOST_AUTO_TEST_CASE(a_slow_disk_holds_up_neither_the_loop_nor_other_transfers) {
  const auto bytes = pattern(cappedBytes(12 * kMiB), 4);
  const Ref<Probe> other = addActor("other").second;
  for (const bool atSender : {true, false}) {
    const BulkFile from = fileWith(bytes), into = fileWith({});
    disk.descriptor = (atSender ? from : into).descriptor();
    disk.stalled = true;
    storeIn(into);
    PendingNote call = sendBulk(probe, from.range(0, bytes.size()));
    until([] { return disk.waiting > 0; });
    BOOST_TEST(echoes(other));
    BOOST_TEST(echoes(other, 2 * kMiB));
    BOOST_TEST(!call.ready());
    disk.stalled = false;
    BOOST_TEST(succeeded(finish(call)));
    BOOST_TEST(Pieces::same(contentsOf(into), bytes));
  }
}

BOOST_AUTO_TEST_CASE(a_cancelled_fetch_ends_only_once_its_writes_have) {
  const auto bytes = pattern(2 * kMiB, 5);
  const BulkFile into = fileWith({});
  const Ref<Probe> other = addActor("other").second;
  disk.descriptor = into.descriptor();
  disk.stalled = true;
  storeIn(into);
  PendingNote call = sendBulk(probe, Source(bytes));
  until([] { return disk.waiting > 0; });
  call.cancel();
  BOOST_TEST(failed(finish(call), ErrorCode::Cancelled));
  BOOST_TEST(echoes(other));
  BOOST_TEST(!stored.has_value());
  disk.stalled = false;
  until([&] { return stored.has_value(); });
  BOOST_TEST(disk.waiting == 0);
}

BOOST_AUTO_TEST_CASE(a_node_that_is_destroyed_waits_for_its_writes) {
  const auto bytes = pattern(2 * kMiB, 6);
  const BulkFile into = fileWith({});
  disk.descriptor = into.descriptor();
  disk.stalled = true;
  storeIn(into);
  PendingNote call = sendBulk(probe, Source(bytes));
  until([] { return disk.waiting > 0; });
  const std::jthread recovery([] {
    std::this_thread::sleep_for(20ms);
    disk.stalled = false;
  });
  destroy(*server);
  BOOST_TEST((stored.has_value() && disk.waiting == 0));
  BOOST_TEST(!finish(call));
}

BOOST_AUTO_TEST_CASE(a_file_that_shrinks_fails_that_call_alone) {
  const BulkFile file = fileWith(pattern(2 * kMiB, 7));
  std::vector<std::byte> into(2 * kMiB);
  fetchWith(
      actor,
      [&](IncomingBulk& bulk) {
        BOOST_TEST(ftruncate(file.descriptor(), kMiB + 5) == 0);
        return bulk.readInto(into);
      },
      &stored);
  BOOST_TEST(failed(finish(sendBulk(probe, file.range(0, 2 * kMiB))), ErrorCode::Failed,
                    "past the end of the file"));
  until([&] { return stored.has_value(); });
  BOOST_TEST(!*stored);

  answerWith(actor, [&] { return file.range(0, 2 * kMiB); });
  const NoteReply reply = finish(probe.scriptRequest().send()).value();
  BOOST_TEST(failed(finish(bulkOf(reply).read()), ErrorCode::Failed, "past the end of the file"));
  BOOST_TEST(echoes(probe));
}

BOOST_AUTO_TEST_CASE(a_disk_that_fills_fails_that_call_alone) {
  const auto bytes = pattern(2 * kMiB, 8);
  const BulkFile into = fileWith({});
  disk.descriptor = into.descriptor();
  disk.fullAt = kMiB;
  storeIn(into);
  BOOST_TEST(failed(finish(sendBulk(probe, Source(bytes))), ErrorCode::Failed, "No space left"));

  // Passing this limit raises SIGXFSZ, which would end the process.
  constexpr rlim_t kLimitBytes = rlim_t{1} << 40;
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit lowered{std::min(kLimitBytes, before.rlim_cur), before.rlim_max};
  BOOST_TEST_REQUIRE(setrlimit(RLIMIT_FSIZE, &lowered) == 0);
  storeIn(fileWith({}), kLimitBytes);
  BOOST_TEST(failed(finish(sendBulk(probe, Source(bytes))), ErrorCode::Failed, "File too large"));
  setrlimit(RLIMIT_FSIZE, &before);
  BOOST_TEST(echoes(probe));
}

BOOST_AUTO_TEST_CASE(what_cannot_be_read_or_written_at_an_offset_is_refused_by_name) {
  BOOST_TEST(failed(BulkFile::open("/"), ErrorCode::InvalidArgument, "regular file"));
  BOOST_TEST(contains(BulkFile::open("/no/such/file").error().message(), "/no/such/file"));
  const BulkFile file = fileWith({});
  BOOST_TEST(failed(finish(sendBulk(probe, file.range(UINT64_MAX - 1, 5))), ErrorCode::InvalidArgument,
                    Delivery::NotDelivered, "past the end"));
  fcntl(file.descriptor(), F_SETFL, O_APPEND);
  BOOST_TEST(failed(BulkFile::duplicate(file.descriptor()), ErrorCode::InvalidArgument, "O_APPEND"));

  Options options = testOptions();
  options.fileThreads = 0;
  storeIn(fileWith({}));
  BOOST_TEST(failed(finish(sendBulk(connect(addNode(options), address), fileWith(canary(9)).range(0, 9))),
                    ErrorCode::PermissionDenied, "fileThreads"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test

extern "C" {
ssize_t __real_pread(int file, void* into, size_t sizeBytes, off_t offset);
ssize_t __real_pwrite(int file, const void* from, size_t sizeBytes, off_t offset);

ssize_t __wrap_pread(int file, void* into, size_t sizeBytes, off_t offset) {
  errand::test::disk.spin(file);
  return __real_pread(file, into, sizeBytes, offset);
}

ssize_t __wrap_pwrite(int file, const void* from, size_t sizeBytes, off_t offset) {
  errand::test::Disk& disk = errand::test::disk;
  disk.spin(file);
  if (file != disk.descriptor || offset < disk.fullAt) return __real_pwrite(file, from, sizeBytes, offset);
  errno = ENOSPC;
  return -1;
}
}
