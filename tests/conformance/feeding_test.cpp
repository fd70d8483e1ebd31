// A sender with nothing else to do feeds its ordinary memory to the receiver through pipes.
#include <support/own_process.h>

#include <sys/syscall.h>

#include <thread>

#include "rig.h"
#include "spy.h"

namespace errand::test {
namespace {

/// The client takes turns whenever the server is about to read its memory, as if it had a core of its own.
struct Feeding : Rig {
  void begin() {
    serverOptions.shmProcessRead = true;
    logTo(clientOptions, logged);
    start();
    actor->onScript = [this](NoteCall taken) -> Task<> {
      offered = taken.bulk(taken.params().getBulk());
      (void)co_await sleep(kForever);
    };
  }

  /// Offers `source` from a client that is awake, and has the server read it.
  Status transfer(const std::function<void()>& meanwhile) {
    fillPattern(source, 1);
    fillCanary(landing);
    NoteRequest request = probe.scriptRequest();
    request.setBulk(request.attach(source));
    call = request.send();
    until([&] { return offered.has_value(); });
    pause(*client);
    wakeClient();
    const uint64_t before = server->counters().bytesFed;
    spy.emplace();
    const std::function<void()> each = [&] {
      meanwhile();
      spy->beforeProcessRead = each;
    };
    spy->beforeProcessRead = each;
    Status status = finish(offered->readInto(landing));
    spy->beforeProcessRead = nullptr;
    fedBytes = server->counters().bytesFed - before;
    if (status) BOOST_TEST(isPattern(landing, source.size(), 1));
    offered.reset();
    call = {};
    resume(*client);
    untilAtRest();
    return status;
  }
  Status transfer() {
    return transfer([&] { spinClient(); });
  }

  void spinClient() {
    for (int turns = 0; turns < 8; ++turns) client->progress();
  }

  std::vector<std::byte> source{4 * kMiB};
  std::vector<std::byte> landing{4 * kMiB};
  PendingNote call;
  std::optional<Spy> spy;
  uint64_t fedBytes = 0;

 private:
  /// A link that has been armed stays so until it has traffic.
  void wakeClient() {
    bystander = probe.echoRequest().send();
    spinClient();
  }

  std::optional<IncomingBulk> offered;
  PendingNote bystander;
};

struct Willing : Feeding {
  void setup() {
    clientOptions.shmProcessRead = true;
    begin();
  }
};

}  // namespace

BOOST_AUTO_TEST_SUITE(only_shm)
BOOST_FIXTURE_TEST_SUITE(feeding, Willing)

BOOST_AUTO_TEST_CASE(what_is_fed_takes_one_copy_and_leaves_no_descriptor) {
  const auto descriptors = openDescriptors();
  BOOST_TEST(succeeded(transfer()));
  BOOST_TEST(fedBytes > 2 * kMiB);
  BOOST_TEST(spy->written(Mover::Pipe, landing) == fedBytes);
  BOOST_TEST(spy->written(Mover::ProcessRead, landing) == landing.size() - fedBytes);
  BOOST_TEST(spy->writtenOutside(landing) < 16 * kKiB);
  BOOST_TEST(server->counters().bytesProcessRead == landing.size());
  BOOST_TEST((openDescriptors() == descriptors));
}

BOOST_AUTO_TEST_CASE(nothing_is_accepted_from_memory_that_is_handed_back_while_its_pages_are_in_a_pipe) {
  const auto descriptors = openDescriptors();
  const Status status = transfer([&] {
    if (!call.valid()) return;
    spinClient();
    call = {};
    fillCanary(source);
  });
  BOOST_TEST(failed(status, ErrorCode::Cancelled));
  // The pipes hold the pages themselves, and no copy of them.
  BOOST_TEST(fedBytes > 0U);
  BOOST_TEST(isCanary(landing));
  BOOST_TEST((openDescriptors() == descriptors));
  BOOST_TEST(echoes(probe));
}

BOOST_AUTO_TEST_CASE(a_sender_with_other_work_does_not_feed) {
  BOOST_TEST(succeeded(transfer([&] {
    for (int turns = 0; turns < 8; ++turns) {
      const Pending<void> work = client->start([]() -> Task<> { co_return; }());
      client->progress();
    }
  })));
  BOOST_TEST(fedBytes == 0U);
}

BOOST_AUTO_TEST_CASE(a_sender_that_goes_to_sleep_closes_its_pipes) {
  const size_t descriptors = openDescriptors().size();
  bool slept = false;
  BOOST_TEST(succeeded(transfer([&] {
    if (std::exchange(slept, true)) return;
    spinClient();
    BOOST_TEST(openDescriptors().size() == descriptors + 4);
    BOOST_TEST(client->arm());
    BOOST_TEST(openDescriptors().size() == descriptors);
  })));
  BOOST_TEST(fedBytes > 0U);
}

BOOST_AUTO_TEST_CASE(short_of_descriptors_on_either_side_the_reader_goes_on_alone_until_there_are_some) {
  std::optional<DescriptorShortage> shortage;
  // Four are the sender's, and two more the reader's.
  for (size_t spare = 0; spare <= 6; ++spare) {
    BOOST_TEST(succeeded(transfer([&] {
      if (!shortage) shortage.emplace(spare);
      spinClient();
    })));
    shortage.reset();
    BOOST_TEST((fedBytes > 0) == (spare == 6),
               spare << " spare descriptors, and " << fedBytes << " bytes fed");
  }
  BOOST_TEST(contains(logged, "unaided: making a pipe: Too many open files"));
}

BOOST_AUTO_TEST_CASE(where_vmsplice_is_refused_the_reader_goes_on_alone_and_the_sender_says_why_once) {
  for (int round = 0; round < 2; ++round) {
    BOOST_TEST(succeeded(transfer([&] {
      // A filter lasts as long as its thread.
      std::thread([&] {
        refuseSystemCall(SYS_vmsplice, EPERM);
        spinClient();
      }).join();
    })));
    BOOST_TEST(fedBytes == 0U);
  }
  BOOST_TEST(contains(logged, "unaided: vmsplice: Operation not permitted"));
  BOOST_TEST(logged.find("unaided") == logged.rfind("unaided"));
}

BOOST_FIXTURE_TEST_CASE(a_sender_with_process_reads_off_does_not_feed, Feeding) {
  clientOptions.shmProcessRead = false;
  begin();
  BOOST_TEST(succeeded(transfer()));
  BOOST_TEST(spy->written(Mover::ProcessRead, landing) == landing.size());
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
