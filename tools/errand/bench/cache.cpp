#include "bench/cache.h"

#include <algorithm>
#include <random>

namespace errand::cli {
namespace {

using workloads::Cache;

class PageCache final : public workloads::CacheActor {
  Task<> put(PutCall call) override {
    IncomingBulk batch = call.bulk(call.params().getBatch());
    const size_t pageBytes = call.params().getScattered() ? 64 << 10 : batch.size();
    if (pages_.empty()) pages_ = scatteredPages(node(), batch.size() / pageBytes, pageBytes);
    (co_await batch.readInto(pages_)).value();
    uint64_t sum = 0;
    for (const Buffer& page : pages_) sum += workloads::sumOf(page.bytes());
    call.results().setSum(sum);
  }

  Task<> putEach(PutEachCall call) override {
    std::vector<std::pair<Buffer, Pending<void>>> fetches;
    for (const auto field : call.params().getPages()) {
      IncomingBulk page = call.bulk(field);
      if (!pool_) pool_.emplace(node().allocateUninitialized(512 * page.size()).value(), page.size());
      Buffer into = pool_->take().value();
      Pending<void> fetching = page.readInto(into);
      fetches.emplace_back(std::move(into), std::move(fetching));
    }
    uint64_t sum = 0;
    for (auto& [page, fetching] : fetches) {
      (co_await fetching).value();
      sum += workloads::sumOf(page.bytes());
    }
    call.results().setSum(sum);
  }

  Task<> pass(PassCall call) override {
    auto request = node().connect<Cache>(call.params().getNext().cStr()).putRequest();
    request.setBatch(request.attach(call.bulk(call.params().getBatch()).forward()));
    call.results().setSum((co_await request.send())->getSum());
  }

  std::vector<Buffer> pages_;
  std::optional<PagePool> pool_;
};

}  // namespace

std::vector<Buffer> scatteredPages(Node& node, size_t pages, size_t pageBytes) {
  const size_t poolPages = pages == 1 ? 1 : 2 * pages;
  const PagePool pool(node.allocateUninitialized(poolPages * pageBytes).value(), pageBytes);
  std::vector<Buffer> all = pool.take(poolPages).value();
  std::ranges::shuffle(all, std::mt19937(std::random_device()()));
  all.resize(pages);
  return all;
}

void serveCache(const Options& options, const ServerProcess::Ready& ready) {
  Node node(options);
  publishEchoService(node);
  node.publish("cache", node.spawn<PageCache>());
  ready(node.listen(kAnyLoopbackPort));
  node.run();
}

Batch::Batch(std::vector<Buffer> pieces) : pieces_(std::move(pieces)) {
  for (const Buffer& piece : pieces_) {
    std::ranges::fill(piece.bytes(), std::byte{1});
    sum_ += workloads::sumOf(list_.emplace_back(piece.bytes()));
    sizeBytes_ += piece.size();
  }
}

void Batch::change() { ++*reinterpret_cast<uint64_t*>(pieces_[sum_++ % pieces_.size()].data()); }

void Batch::checkSum(uint64_t sum) const {
  if (sum != sum_) throw Exception(ErrorCode::Failed, "the batch did not arrive as it was sent");
}

}  // namespace errand::cli
