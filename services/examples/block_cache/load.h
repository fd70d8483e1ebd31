// A workload that checks every byte.
#pragma once

#include <cstring>
#include <random>

#include "client.h"

namespace block_cache {

/// Gets batches of random pages, and puts the ones that are missing.
class Load {
 public:
  Load(errand::Node& node, errand::Members members, uint64_t keys)
      : listener_(node.spawn<Counter>()), client_(node, std::move(members), listener_.ref()), keys_(keys) {}

  errand::Task<> runBatch() {
    std::vector<Page> pages, misses;
    for (size_t i = 0; i < kBatchPages; ++i)
      pages.push_back(
          {std::to_string(random_() % keys_), std::span(memory_).subspan(i * kPageBytes, kPageBytes)});
    try {
      co_await client_.get(pages);
      for (const Page& page : pages) {
        const std::string expected = contentsOf(page.key);
        if (page.found) ++(std::memcmp(page.bytes.data(), expected.data(), kPageBytes) == 0 ? hits : wrong);
        if (!page.found) std::memcpy(misses.emplace_back(page).bytes.data(), expected.data(), kPageBytes);
      }
      co_await client_.put(misses);
    } catch (const errand::Exception& exception) {
      ++failed;
      lastFailure = exception.what();
    }
    ++batches;
  }

  std::string report() const {
    return std::to_string(batches) + " batches, " + std::to_string(hits) + " hits, " +
           std::to_string(listener_->evictions) + " evictions, " + std::to_string(wrong) + " wrong pages, " +
           std::to_string(failed) + " failed " + lastFailure;
  }

  uint64_t batches = 0, hits = 0, wrong = 0, failed = 0;
  std::string lastFailure;

 private:
  static constexpr size_t kBatchPages = 16;

  struct Counter final : ListenerActor {
    errand::Task<> evicted(EvictedCall) override {
      ++evictions;
      return {};
    }
    uint64_t evictions = 0;
  };

  static std::string contentsOf(const std::string& key) {
    std::string contents = key + ";";
    while (contents.size() < kPageBytes) contents += contents + std::to_string(contents.size());
    return contents;
  }

  const errand::Local<Counter> listener_;
  Client client_;
  const uint64_t keys_;
  std::minstd_rand random_;
  std::vector<std::byte> memory_ = std::vector<std::byte>(kBatchPages * kPageBytes);
};

}  // namespace block_cache
