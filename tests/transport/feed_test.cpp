#include <errand/transport/shm/feed.h>

#include <errand/transport/base/codec.h>

#include <fcntl.h>
#include <support/checks.h>
#include <support/own_process.h>
#include <support/pattern.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <functional>
#include <random>

namespace errand::detail {
namespace {

using namespace test;

/// Both ends of a link, in one process.
struct Sessions {
  Sessions() {
    const Fd file = createSealedFile("feed", ShmSession::kControlBytes).value();
    int ends[2];
    BOOST_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    owner.socket = Fd(ends[0]);
    reader.socket = Fd(ends[1]);
    owner.memory = Mapping::shared(file, ShmSession::kControlBytes, true).value();
    reader.memory = Mapping::shared(file, ShmSession::kControlBytes, true).value();
    reader.dialler = true;
  }

  FedRead ask(Bytes from, MutableBytes into) {
    return {reader, ++requests, reinterpret_cast<uintptr_t>(from.data()), into};
  }

  ShmSession owner;
  ShmSession reader;
  uint64_t requests = 0;
};

struct Feeding : Sessions {
  struct Outcome {
    size_t fedBytes = 0;
    size_t ownParts = 0;
  };

  bool step() { return feeder.step(owner, {&offered, 1}).value(); }
  void fillPipes() {
    while (step()) continue;
  }

  /// Reads `from`, with `meanwhile` running during each part that the reader takes itself, and checks the
  /// copy.
  Outcome read(Bytes from, const std::function<void()>& meanwhile) {
    constexpr size_t kMarginBytes = 64;
    ByteVector landing = canary(from.size() + 2 * kMarginBytes);
    const MutableBytes into = MutableBytes(landing).subspan(kMarginBytes, from.size());
    FedRead fed = ask(from, into);
    Outcome outcome;
    size_t ownBytes = 0;
    for (MutableBytes part = fed.next(); !part.empty(); part = fed.next()) {
      meanwhile();
      copyBytes(part.data(), from.subspan(part.data() - into.data(), part.size()));
      ownBytes += part.size();
      ++outcome.ownParts;
    }
    outcome.fedBytes = fed.fedBytes();
    BOOST_TEST(ownBytes + outcome.fedBytes == from.size());
    BOOST_TEST(std::memcmp(into.data(), from.data(), from.size()) == 0);
    BOOST_TEST((isCanary(Bytes(landing).first(kMarginBytes)) && isCanary(Bytes(landing).last(kMarginBytes))));
    return outcome;
  }
  size_t fedBytesOf(Bytes from) {
    return read(from, [&] { fillPipes(); }).fedBytes;
  }

  void sendEmptyPipes(uint64_t request) {
    int ends[2];
    BOOST_REQUIRE(pipe2(ends, O_CLOEXEC) == 0);
    const Fd readEnd(ends[0]);
    unusedWriteEnd = Fd(ends[1]);
    BOOST_REQUIRE(sendWithFiles(owner.socket, bytesOf(request), readEnd, readEnd) == 8);
  }

  Fd unusedWriteEnd;
  const ByteVector source = pattern(5 * kMiB, 1);
  Bytes offered = source;
  Feeder feeder;
};

BOOST_FIXTURE_TEST_SUITE(feed, Feeding)

BOOST_AUTO_TEST_CASE(each_byte_lands_once_whatever_the_size_the_alignment_and_the_owners_pace) {
  std::mt19937 dice(1);
  const auto descriptors = openDescriptors();
  size_t fedBytes = 0;
  for (int round = 0; round < 200; ++round) {
    const size_t grainBytes = size_t{1} << dice() % 3 * 9;
    const size_t sizeBytes = kLeastFedBytes + dice() % (3 * kMiB) / grainBytes * grainBytes;
    const Bytes from = offered.subspan(dice() % kMiB, sizeBytes);
    BOOST_TEST_CONTEXT("round " << round) {
      fedBytes += read(from, [&] {
                    if (dice() % 4 == 0) BOOST_REQUIRE(send(owner.socket.get(), "", 1, 0) == 1);
                    for (auto steps = dice() % 4; steps > 0; --steps) step();
                    if (dice() % 16 == 0) feeder.leave(owner);
                  }).fedBytes;
    }
  }
  BOOST_TEST(fedBytes > 100 * kMiB);
  BOOST_TEST(!step());
  BOOST_TEST((openDescriptors() == descriptors));
}

BOOST_AUTO_TEST_CASE(a_reader_that_gets_nothing_soon_reads_the_rest_at_once) {
  const Outcome outcome = read(offered.first(4 * kMiB), [] {});
  BOOST_TEST(outcome.fedBytes == 0U);
  BOOST_TEST(outcome.ownParts == 3U);
}

BOOST_AUTO_TEST_CASE(pipes_that_came_too_late_are_not_taken_for_the_next_reads) {
  const Outcome outcome = read(offered.last(2 * kMiB), [&] {
    if (reader.own().feed.filled == 0) sendEmptyPipes(requests - 1);
    fillPipes();
  });
  BOOST_TEST(outcome.fedBytes > kMiB);
}

BOOST_AUTO_TEST_CASE(pipes_that_come_too_late_do_not_pile_up) {
  ByteVector landing(kMiB);
  for (int late = 0; late < 10; ++late) {
    const FedRead over = ask(offered.first(kMiB), landing);
    BOOST_TEST((step() && step()));
  }
  int waitingBytes = 0;
  BOOST_REQUIRE(ioctl(reader.socket.get(), FIONREAD, &waitingBytes) == 0);
  BOOST_TEST(waitingBytes == 8);
}

BOOST_AUTO_TEST_CASE(an_owner_that_counts_a_piece_that_it_has_not_fed_does_not_block_the_reader) {
  const Outcome outcome = read(offered.first(2 * kMiB), [&] {
    sendEmptyPipes(requests);
    reader.own().feed.filled = requests << 16 | 1;
  });
  BOOST_TEST(outcome.fedBytes == 0U);
  BOOST_TEST(outcome.ownParts == 2U);
}

BOOST_AUTO_TEST_CASE(only_what_is_offered_is_fed) {
  offered = Bytes(source).subspan(kMiB, 2 * kMiB);
  BOOST_TEST(fedBytesOf(offered) > 0U);
  BOOST_TEST(fedBytesOf(Bytes(source).subspan(kMiB - 1, kMiB)) == 0U);
  BOOST_TEST(fedBytesOf(Bytes(source).subspan(2 * kMiB + 1, kMiB)) == 0U);
  BOOST_TEST(fedBytesOf(Bytes(source).last(kMiB)) == 0U);

  ByteVector landing(kMiB);
  const FedRead endless = ask(offered.last(kMiB), landing);
  reader.own().feed.sizeBytes = UINT64_MAX;
  BOOST_TEST(!step());
}

BOOST_AUTO_TEST_CASE(one_reader_is_fed_at_a_time) {
  Sessions other;
  ByteVector landing(2 * kMiB);
  const FedRead first = other.ask(offered.first(2 * kMiB), landing);
  BOOST_TEST(feeder.step(other.owner, {&offered, 1}).value());
  feeder.leave(owner);
  BOOST_TEST(fedBytesOf(offered) == 0U);
  feeder.leave(other.owner);
  BOOST_TEST(!feeder.step(other.owner, {&offered, 1}).value());
  BOOST_TEST(fedBytesOf(offered) > 0U);
}

BOOST_AUTO_TEST_CASE(a_reader_that_drops_the_pipes_or_claims_to_have_emptied_them_harms_nothing) {
  ByteVector landing(2 * kMiB);
  const FedRead fed = ask(offered.first(2 * kMiB), landing);
  BOOST_TEST(step());
  BOOST_TEST(reader.clearDoorbell());
  BOOST_TEST(step());
  BOOST_TEST(!step());
  reader.own().feed.emptied = 2;
  BOOST_TEST(failed(feeder.step(owner, {&offered, 1}), ErrorCode::Failed, "vmsplice"));
  BOOST_TEST(!step());
}

BOOST_AUTO_TEST_CASE(a_piece_that_cannot_land_is_left_to_the_reader_with_the_rest) {
  const Mapping landing = Mapping::anonymous(2 * kMiB).value();
  BOOST_REQUIRE(mprotect(landing.data() + landing.size() - pageBytes(), pageBytes(), PROT_NONE) == 0);
  FedRead fed = ask(offered.first(2 * kMiB), {landing.data(), landing.size()});
  const size_t firstBytes = fed.next().size();
  BOOST_TEST(step());
  BOOST_TEST(fed.next().size() == 2 * kMiB - firstBytes);
  BOOST_TEST(fed.next().empty());
  BOOST_TEST(fed.fedBytes() == 0U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
