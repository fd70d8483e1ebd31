// Splits batches of pages over the nodes that own their keys.
#pragma once

#include <algorithm>
#include <map>

#include "chain.h"

namespace block_cache {

struct Page {
  std::string key;
  /// kPageBytes, anywhere in memory.
  errand::MutableBytes bytes;
  bool found = false;
};

/// It, and the pages, must outlast its tasks.
class Client {
 public:
  /// `listener` hears when the node that took a page from this client evicts it.
  Client(errand::Node& node, errand::Members members, errand::Ref<Listener> listener = {})
      : node_(node),
        cluster_(
            node.cluster<Store>("cache", std::move(members), {.hedgeAfter = std::chrono::milliseconds(10)})),
        listener_(std::move(listener)) {}

  /// Throws unless every page has reached a node.
  errand::Task<> put(std::span<Page> pages) { return forEachChain(pages, &Client::putGroup); }
  /// Fills the pages that it finds. Throws if no replica of some page answers.
  errand::Task<> get(std::span<Page> pages) { return forEachChain(pages, &Client::getGroup); }

  /// The pages stay at the replicas that answer, until the result is dropped.
  errand::Task<std::vector<errand::Ref<Lease>>> lease(std::span<Page> pages) {
    std::vector<errand::PendingCall<Store::LeaseResults>> calls;
    const auto groups = co_await split(pages);
    for (const auto& [chain, group] : groups) {
      for (const std::string& member : chain) {
        auto request = cluster_.member(member).leaseRequest();
        fill(request.initKeys(group.size()), keysOf(group));
        calls.push_back(request.timeout(kHopTimeout).send());
      }
    }
    std::vector<errand::Ref<Lease>> leases;
    const auto replies = co_await errand::whenAll(std::move(calls));
    for (const auto& reply : *replies) {
      if (reply) leases.emplace_back(reply->getLease());
    }
    co_return leases;
  }

 private:
  using Group = std::vector<Page*>;

  static Strings keysOf(const Group& group) {
    Strings keys(group.size());
    std::ranges::transform(group, keys.begin(), &Page::key);
    return keys;
  }

  errand::Task<std::map<Strings, Group>> split(std::span<Page> pages) {
    (co_await errand::withTimeout(cluster_.changedSince(0), std::chrono::seconds(10))).value();
    if (cluster_.owners("").empty())
      throw errand::Exception(errand::ErrorCode::NotFound, "the cache has no nodes");
    std::map<Strings, Group> groups;
    for (Page& page : pages) {
      Strings chain = cluster_.owners(page.key, kReplicas);
      std::stable_partition(chain.begin(), chain.end(),
                            [&](const std::string& member) { return cluster_.usable(member); });
      groups[chain].push_back(&page);
    }
    co_return groups;
  }

  errand::Task<> forEachChain(std::span<Page> pages, errand::Task<> (Client::*work)(Strings, Group)) {
    std::vector<errand::Pending<>> tasks;
    const auto groups = co_await split(pages);
    tasks.reserve(groups.size());
    for (const auto& [chain, group] : groups) tasks.push_back(node_.start((this->*work)(chain, group)));
    const auto outcomes = co_await errand::whenAll(std::move(tasks));
    for (const errand::Status& outcome : *outcomes) outcome.value();
  }

  errand::Task<> putGroup(Strings chain, Group group) {
    std::vector<errand::Bytes> pieces(group.size());
    std::ranges::transform(group, pieces.begin(), &Page::bytes);
    co_await putAlong(cluster_, chain, keysOf(group), pieces, listener_);
  }

  /// Asks the first replica, hedged by the others. One that has restarted is empty, and any may have
  /// answered, so each is then asked for what is missing.
  errand::Task<> getGroup(Strings chain, Group missing) {
    for (Page* page : missing) page->found = false;
    errand::Status outcome = co_await fetch(cluster_.among(chain), missing);
    for (size_t i = 0; i < chain.size() && !missing.empty(); ++i) {
      if (outcome && !cluster_.usable(chain[i])) continue;
      const errand::Status further = co_await fetch(cluster_.member(chain[i]), missing);
      if (further) outcome = further;
    }
    outcome.value();
  }

  static errand::Task<errand::Status> fetch(errand::Ref<Store> store, Group& missing) {
    auto request = store.getRequest();
    fill(request.initKeys(missing.size()), keysOf(missing));
    const auto reply = co_await request.timeout(kHopTimeout).send();
    if (!reply) co_return reply.error();
    Group hits;
    std::vector<errand::MutableBytes> pieces;
    for (uint32_t i = 0; i < missing.size(); ++i) {
      if (reply->getFound()[i]) pieces.push_back(hits.emplace_back(missing[i])->bytes);
    }
    errand::IncomingBulk incoming = reply->bulk(reply->getPages());
    if (incoming.size() != hits.size() * kPageBytes)
      co_return errand::Error(errand::ErrorCode::Protocol, "pages are missing");
    const errand::Status landed = co_await incoming.readInto(pieces);
    for (Page* page : hits) page->found = landed.ok();
    std::erase_if(missing, [](const Page* page) { return page->found; });
    co_return landed;
  }

  errand::Node& node_;
  const errand::Cluster<Store> cluster_;
  const errand::Ref<Listener> listener_;
};

}  // namespace block_cache
