#include <errand/transport/base/block_pool.h>
#include <errand/transport/memory/buffer_pool.h>

#include <support/checks.h>
#include <support/own_process.h>
#include <support/pattern.h>
#include <support/scale.h>

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>
#include <random>
#include <thread>

namespace errand::detail {
namespace {

using namespace test;

std::shared_ptr<BufferPool> makePool(
    uint64_t maxBytes, uint64_t cacheBytes, bool (*isStrict)() = [] { return false; }) {
  Options options;
  options.maxMemoryBytes = 256 * kMiB;
  options.maxBufferBytes = maxBytes;
  options.bufferCacheBytes = cacheBytes;
  return std::make_shared<BufferPool>(options, isStrict);
}

uintptr_t addressOf(const void* memory) { return reinterpret_cast<uintptr_t>(memory); }

size_t residentBytesOf(const Buffer& buffer) {
  std::vector<unsigned char> pages(buffer.size() / pageBytes());
  requireCall(mincore(buffer.data(), buffer.size(), pages.data()) == 0, "mincore");
  return pageBytes() * std::ranges::count_if(pages, [](unsigned char page) { return (page & 1) != 0; });
}

size_t committedBytesOf(BufferPool& pool) {
  struct stat facts {};
  requireCall(fstat(pool.arenaFile().get(), &facts) == 0, "fstat");
  return facts.st_blocks * 512;
}

/// Whether `check` holds in a forked child, which may do to itself what it likes.
bool holdsInChild(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) _exit(check() ? 0 : 1);
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

BOOST_AUTO_TEST_SUITE(block_pool)

BOOST_AUTO_TEST_CASE(capacity_covers_the_size_and_wastes_less_than_half) {
  for (size_t sizeBytes = 33; sizeBytes < 2 * BlockPool::kMaxPooledBytes; ++sizeBytes) {
    const size_t capacity = BlockPool::capacityFor(sizeBytes);
    if (capacity < sizeBytes || capacity >= 2 * sizeBytes || BlockPool::capacityFor(capacity) != capacity)
      BOOST_FAIL(sizeBytes << " has capacity " << capacity);
  }
  BOOST_TEST(BlockPool::capacityFor(0) == 64U);
}

BOOST_AUTO_TEST_CASE(a_block_is_reused_for_its_own_class_alone) {
  BlockPool pool;
  std::byte* block = pool.take(100);
  std::fill_n(block, 128, std::byte{7});
  pool.give(block, 100);
  BOOST_TEST(addressOf(pool.tryTake(64)) == 0U);
  BOOST_TEST(addressOf(pool.tryTake(129)) == 0U);
  BOOST_TEST_REQUIRE(addressOf(pool.tryTake(128)) == addressOf(block));
  BOOST_TEST(std::count(block, block + 8, std::byte{0}) == 8);
  BOOST_TEST(std::count(block + 8, block + 128, std::byte{7}) == 120);
  BOOST_TEST(addressOf(pool.tryTake(128)) == 0U);
  BlockPool::deallocate(block);
}

BOOST_AUTO_TEST_CASE(what_it_keeps_is_bounded) {
  BlockPool pool;
  for (const size_t sizeBytes : {BlockPool::kMaxPooledBytes, BlockPool::kMaxPooledBytes + 1}) {
    for (int i = 0; i < 200; ++i) pool.give(BlockPool::allocate(sizeBytes), sizeBytes);
    size_t keptBytes = 0;
    for (; std::byte* block = pool.tryTake(sizeBytes); keptBytes += sizeBytes) BlockPool::deallocate(block);
    BOOST_TEST(keptBytes == (sizeBytes == BlockPool::kMaxPooledBytes ? 16 * kMiB : 0));
  }
}

BOOST_AUTO_TEST_CASE(a_trim_frees_only_what_was_not_needed_since_the_last) {
  BlockPool pool;
  for (int i = 0; i < 5; ++i) pool.give(BlockPool::allocate(64), 64);
  pool.trim();
  { const Block first(pool, 64), second(pool, 64); }
  pool.trim();
  size_t kept = 0;
  for (; std::byte* block = pool.tryTake(64); ++kept) BlockPool::deallocate(block);
  BOOST_TEST(kept == 2U);
}

BOOST_AUTO_TEST_CASE(a_moved_block_goes_back_once) {
  BlockPool pool;
  {
    Block first(pool, 200);
    Block second(pool, 200);
    second = std::move(first);
    const Block third(std::move(second));
    BOOST_TEST(third.size() == 200U);
  }
  int kept = 0;
  for (; std::byte* block = pool.tryTake(200); ++kept) BlockPool::deallocate(block);
  BOOST_TEST(kept == 2);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(buffer_pool)

BOOST_AUTO_TEST_CASE(buffers_never_overlap_and_the_whole_arena_comes_back) {
  for (const size_t cacheBytes : {size_t{0}, 256 * kKiB}) {
    const auto pool = makePool(kMiB, cacheBytes);
    std::mt19937_64 dice;
    std::vector<std::pair<Buffer, uint64_t>> held(24);
    int refusals = 0;
    for (uint64_t step = 0; step < 400; ++step) {
      auto& [buffer, seed] = held[dice() % held.size()];
      BOOST_TEST_REQUIRE(isPattern(buffer.bytes(), buffer.size(), seed));
      buffer = {};
      auto made = pool->allocate(dice() % (100 * kKiB));
      if (!made) {
        BOOST_TEST(failed(made, ErrorCode::Overloaded, "maxBufferBytes"));
        ++refusals;
        continue;
      }
      buffer = *std::move(made);
      BOOST_TEST(addressOf(buffer.data()) % (buffer.size() >= 16 * kKiB ? pageBytes() : 64) == 0U);
      BOOST_TEST(pool->usedBytes() <= kMiB);
      fillPattern(buffer.bytes(), seed = step);
    }
    BOOST_TEST(refusals > 0);
    held.clear();
    BOOST_TEST(pool->usedBytes() == 0U);
    BOOST_TEST(succeeded(pool->allocate(kMiB)));
  }
}

BOOST_AUTO_TEST_CASE(a_size_that_could_never_fit_is_too_large) {
  const auto pool = makePool(kMiB, 0);
  BOOST_TEST(failed(pool->allocate(kMiB + 1), ErrorCode::TooLarge, "maxBufferBytes"));
  BOOST_TEST(failed(pool->allocate(SIZE_MAX), ErrorCode::TooLarge, "maxBufferBytes"));
  BOOST_TEST(pool->allocate(0)->size() == 0U);
}

BOOST_AUTO_TEST_CASE(a_freed_buffer_is_reused_unless_it_was_retired) {
  const auto pool = makePool(kMiB, kMiB);
  const std::byte* first = pool->allocate(64 * kKiB)->data();
  Buffer again = *pool->allocate(64 * kKiB);
  BOOST_TEST_REQUIRE(addressOf(again.data()) == addressOf(first));
  fillPattern(again.bytes(), 1);
  pool->retire(first + 100);
  again = {};
  std::vector<Buffer> others;
  for (auto other = pool->allocate(64 * kKiB); other; other = pool->allocate(64 * kKiB))
    fillCanary(others.emplace_back(*std::move(other)).bytes());
  BOOST_TEST(others.size() == 15U);
  BOOST_TEST(isPattern({first, 64 * kKiB}, 64 * kKiB, 1));
}

BOOST_AUTO_TEST_CASE(only_large_buffers_lie_in_the_arena) {
  const auto pool = makePool(kMiB, 0);
  const Buffer large = *pool->allocate(kMiB);
  BOOST_TEST(pool->arenaOffset(large.bytes().subspan(100)).value() == 100U);
  BOOST_TEST(!pool->arenaOffset({large.data() + 1, kMiB}).has_value());
  BOOST_TEST(!pool->arenaOffset(pool->allocate(100)->bytes()).has_value());
}

BOOST_AUTO_TEST_CASE(private_and_shared_memory_are_never_given_out_as_each_other) {
  const auto pool = makePool(kMiB, kMiB);
  for (int round = 0; round < 2; ++round) {
    BOOST_TEST(pool->arenaOffset(pool->allocate(64 * kKiB)->bytes()).has_value());
    BOOST_TEST(!pool->arenaOffset(pool->allocatePrivate(64 * kKiB)->bytes()).has_value());
  }
}

BOOST_AUTO_TEST_CASE(private_and_shared_memory_have_one_limit) {
  const auto pool = makePool(kMiB, kMiB);
  Buffer held = *pool->allocatePrivate(768 * kKiB);
  BOOST_TEST(pool->usedBytes() == 768 * kKiB);
  BOOST_TEST(failed(pool->allocate(512 * kKiB), ErrorCode::Overloaded, "maxBufferBytes"));
  BOOST_TEST(failed(pool->allocatePrivate(512 * kKiB), ErrorCode::Overloaded, "maxBufferBytes"));
  BOOST_TEST(failed(pool->allocatePrivate(kMiB + 1), ErrorCode::TooLarge, "maxBufferBytes"));
  held = {};
  BOOST_TEST(succeeded(pool->allocate(kMiB)));
  BOOST_TEST(succeeded(pool->allocatePrivate(kMiB)));
  BOOST_TEST(pool->usedBytes() == 0U);
}

BOOST_AUTO_TEST_CASE(private_memory_is_reused_and_stays_fit_for_a_device_meanwhile) {
  const auto pool = makePool(kMiB, kMiB);
  const MutableBytes first = pool->allocatePrivate(64 * kKiB)->bytes();
  fillCanary(first);
  BOOST_TEST((pool->stableMemory().find(first) != nullptr));
  const Buffer again = *pool->allocatePrivate(64 * kKiB);
  BOOST_TEST((again.data() == first.data() && isCanary(again.bytes())));
  BOOST_TEST(
      holdsInChild([&] { return msync(first.data(), first.size(), MS_ASYNC) != 0 && errno == ENOMEM; }));
}

bool commitsOnlyWhatIsTouched() {
  const Buffer buffer = *makePool(256 * kMiB, 0)->allocatePrivate(64 * kMiB);
  const bool untouched = residentBytesOf(buffer) == 0;
  buffer.data()[0] = std::byte{1};
  return untouched && residentBytesOf(buffer) > 0 && residentBytesOf(buffer) < buffer.size() / 2;
}

BOOST_AUTO_TEST_CASE(private_memory_is_committed_as_it_is_touched_even_under_mlockall) {
  BOOST_TEST(commitsOnlyWhatIsTouched());
  BOOST_TEST(holdsInChild([] { return mlockall(MCL_FUTURE) == 0 && commitsOnlyWhatIsTouched(); }));
}

BOOST_AUTO_TEST_CASE(zeroing_touches_no_fresh_page) {
  const auto pool = makePool(64 * kMiB, 0);
  const auto faults = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return static_cast<size_t>(usage.ru_minflt);
  };
  // The second time, the pages have been given up and are fresh again.
  for (int round = 0; round < 2; ++round) {
    const size_t before = faults();
    const Buffer buffer = *pool->allocateZeroed(8 * kMiB);
    BOOST_TEST(faults() - before < buffer.size() / pageBytes() / 4);
    BOOST_TEST(std::ranges::count(buffer.bytes(), std::byte{0}) == std::ssize(buffer));
    fillCanary(buffer.bytes());
  }
}

BOOST_AUTO_TEST_CASE(pages_that_cannot_be_given_up_are_cleared) {
  BOOST_TEST(holdsInChild([] {
    const auto pool = makePool(kMiB, 0);
    Buffer buffer = *pool->allocate(64 * kKiB);
    fillCanary(buffer.bytes());
    refuseSystemCall(SYS_fallocate, EPERM);
    buffer = {};
    uint64_t word = 1;
    return pread(pool->arenaFile().get(), &word, sizeof word, 0) == sizeof word && word == 0;
  }));
}

BOOST_AUTO_TEST_CASE(a_large_buffer_is_committed_as_it_is_touched) {
  const auto pool = makePool(1024 * kMiB, 0);
  const Buffer buffer = *pool->allocateForReceiving(1024 * kMiB);
  BOOST_TEST(pool->arenaOffset(buffer.bytes()).has_value());
  BOOST_TEST(committedBytesOf(*pool) <= BufferPool::kStepBytes);
  fillCanary(buffer.bytes().first(8 * kMiB));
  BOOST_TEST(committedBytesOf(*pool) == 8 * kMiB);
}

BOOST_AUTO_TEST_CASE(under_strict_overcommit_no_shared_page_is_left_to_fault) {
  const auto pool = makePool(64 * kMiB, 0, [] { return true; });
  const Buffer received = *pool->allocateForReceiving(16 * kMiB);
  BOOST_TEST(!pool->arenaOffset(received.bytes()).has_value());
  BOOST_TEST(residentBytesOf(received) == 0U);
  const Buffer own = *pool->allocate(16 * kMiB);
  BOOST_TEST(committedBytesOf(*pool) == own.size());
}

BOOST_AUTO_TEST_CASE(the_loop_releases_a_large_buffer_in_steps) {
  const auto pool = makePool(64 * kMiB, 0);
  int wakes = 0;
  pool->setOwner({.isCaller = [] { return true; }, .wake = [&] { ++wakes; }});
  fillCanary(pool->allocate(4 * BufferPool::kStepBytes)->bytes());
  BOOST_TEST(wakes == 1);
  for (size_t left = 4; left > 0; --left, pool->releaseStep())
    BOOST_TEST(committedBytesOf(*pool) == left * BufferPool::kStepBytes);
  BOOST_TEST((committedBytesOf(*pool) == 0 && !pool->hasSurplus()));

  const MutableBytes bytes = pool->allocatePrivate(2 * BufferPool::kStepBytes)->bytes();
  const auto isMapped = [](MutableBytes part) { return msync(part.data(), part.size(), MS_ASYNC) == 0; };
  pool->releaseStep();
  BOOST_TEST((isMapped(bytes.first(BufferPool::kStepBytes)) && !isMapped(bytes)));
  // What has not been released yet stands in nobody's way.
  BOOST_TEST(succeeded(pool->allocate(64 * kMiB)));
}

BOOST_AUTO_TEST_CASE(the_surplus_is_bounded_even_if_the_loop_releases_nothing) {
  const auto pool = makePool(2048 * kMiB, 0);
  pool->setOwner({.isCaller = [] { return true; }});
  for (int i = 0; i < 100; ++i) pool->allocate(16 * kMiB)->data()[0] = std::byte{1};
  size_t steps = 0;
  for (; pool->hasSurplus(); ++steps) pool->releaseStep();
  BOOST_TEST(steps * BufferPool::kStepBytes == 128 * kMiB + 16 * kMiB);
}

BOOST_AUTO_TEST_CASE(a_trim_releases_only_the_buffers_that_were_not_needed_since_the_last) {
  const auto pool = makePool(kMiB, kMiB);
  { const Buffer first = *pool->allocate(64 * kKiB), second = *pool->allocate(64 * kKiB); }
  for (const size_t keptBytes : {128 * kKiB, 64 * kKiB}) {
    BOOST_TEST(succeeded(pool->allocate(64 * kKiB)));
    pool->trim();
    pool->releaseSurplus();
    BOOST_TEST(committedBytesOf(*pool) == keptBytes);
    BOOST_TEST(pool->needsTrimming());
  }
  pool->trim();
  pool->releaseSurplus();
  BOOST_TEST((committedBytesOf(*pool) == 0 && !pool->needsTrimming()));
}

BOOST_AUTO_TEST_CASE(free_ranges_give_the_best_fit_and_stay_quick_with_many_holes) {
  // A search through every hole would take 10^10 steps.
  constexpr size_t kHoles = 100'000;
  FreeRanges ranges;
  for (size_t i = 0; i < kHoles; ++i) ranges.give({2 * i, 1});
  ranges.give({2 * kHoles, 2 * kHoles});
  const TimePoint began = now();
  size_t misplaced = 0;
  for (size_t i = 0; i < kHoles; ++i) misplaced += ranges.take(2) == 2 * (kHoles + i) ? 0 : 1;
  BOOST_TEST((now() - began < patience()));
  BOOST_TEST(misplaced == 0U);
  BOOST_TEST(!ranges.take(2).has_value());
  const FreeRanges::Range joined = ranges.give({1, 1});
  BOOST_TEST((joined.offset == 0 && joined.sizeBytes == 3));
  BOOST_TEST(ranges.take(1).value() == 4U);
}

BOOST_AUTO_TEST_CASE(a_buffer_outlives_its_pools_owner_and_may_go_on_another_thread) {
  auto pool = makePool(kMiB, kMiB);
  const std::weak_ptr<BufferPool> watched = pool;
  SharedBuffer slice = pool->copy(pattern(32 * kKiB, 3))->slice(0, 100);
  pool.reset();
  BOOST_TEST(isPattern(slice.bytes(), 100, 3));
  BOOST_TEST(failed(thrownBy([&] { slice.slice(1, 100); }), ErrorCode::InvalidArgument, "outside"));
  std::thread([&] { slice = {}; }).join();
  BOOST_TEST(watched.expired());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
