// One node's share of the cache.
#pragma once

#include <list>
#include <map>

#include "chain.h"

namespace block_cache {

class PageStore final : public StoreActor {
 public:
  PageStore(errand::Cluster<Store> cluster, errand::PagePool pool)
      : cluster_(std::move(cluster)), pool_(std::move(pool)) {}

 private:
  /// An entry is leased while anything but the list holds it.
  struct Entry {
    std::string key;
    errand::SharedBuffer page;
    errand::Ref<Listener> listener;
  };
  using Entries = std::list<std::shared_ptr<Entry>>;
  struct Pins final : LeaseActor {
    explicit Pins(Entries pinned) : entries(std::move(pinned)) {}
    Entries entries;
  };

  errand::Task<> put(PutCall call) override {
    const auto params = call.params();
    errand::IncomingBulk incoming = call.bulk(params.getPages());
    if (incoming.size() != params.getKeys().size() * kPageBytes || params.getChain().size() >= kReplicas)
      co_return call.fail(errand::ErrorCode::InvalidArgument,
                          "expected a page for each key, and a short chain");
    Strings keys, chain;
    for (const auto key : params.getKeys()) keys.emplace_back(key);
    for (const auto member : params.getChain()) {
      if (cluster_.usable(member.cStr())) chain.emplace_back(member);
    }

    std::vector<errand::Buffer> pages = takePages(keys.size());
    errand::BulkCopy copy = incoming.tee(pages);
    auto passedOn = node().start(putAlong(cluster_, chain, keys, std::move(copy.source)));
    (co_await copy.stored).value();
    for (size_t i = 0; i < keys.size(); ++i) {
      if (find(keys[i]) != nullptr) continue;
      newestFirst_.push_front(
          std::make_shared<Entry>(Entry{keys[i], std::move(pages[i]), params.getListener()}));
      byKey_[keys[i]] = newestFirst_.begin();
    }
    const errand::Result<uint32_t> others = co_await passedOn;
    call.results().setCopies(1 + (others ? *others : 0));
  }

  errand::Task<> get(GetCall call) override {
    const auto keys = call.params().getKeys();
    auto found = call.results().initFound(keys.size());
    std::vector<errand::SharedBuffer> pages;
    for (uint32_t i = 0; i < keys.size(); ++i) {
      const auto entry = find(keys[i]);
      found.set(i, entry != nullptr);
      if (entry != nullptr) pages.push_back(entry->page);
    }
    // The reply shares the pages, so none is used again before the client has read it.
    call.results().setPages(call.attach(pages));
    return {};
  }

  errand::Task<> lease(LeaseCall call) override {
    Entries pinned;
    for (const auto key : call.params().getKeys()) pinned.push_back(find(key));
    call.results().setLease(node().spawnOwned<Pins>(errand::Lease{std::chrono::seconds(10)}, pinned).ref());
    return {};
  }

  /// It counts as a use.
  std::shared_ptr<Entry> find(const std::string& key) {
    const auto found = byKey_.find(key);
    if (found == byKey_.end()) return nullptr;
    newestFirst_.splice(newestFirst_.begin(), newestFirst_, found->second);
    return *found->second;
  }

  std::vector<errand::Buffer> takePages(size_t count) {
    if (count > pool_.pages())
      throw errand::Exception(errand::ErrorCode::TooLarge, "the batch exceeds the cache");
    for (auto at = newestFirst_.end(); pool_.freePages() < count && at != newestFirst_.begin();) {
      if ((--at)->use_count() > 1) continue;
      if (const Entry& entry = **at; entry.listener) {
        auto notice = entry.listener.evictedRequest();
        notice.setKey(entry.key);
        (void)notice.sendOneWay();
      }
      byKey_.erase((*at)->key);
      at = newestFirst_.erase(at);
    }
    return pool_.take(count).value();
  }

  const errand::Cluster<Store> cluster_;
  const errand::PagePool pool_;
  Entries newestFirst_;
  std::map<std::string, Entries::iterator> byKey_;
};

}  // namespace block_cache
