// What the client and the stores share.
#pragma once

#include "block_cache.errand.h"

namespace block_cache {

using Strings = std::vector<std::string>;

inline constexpr size_t kPageBytes = 64 << 10;
inline constexpr size_t kReplicas = 2;
inline constexpr std::chrono::seconds kHopTimeout{2};

inline void fill(capnp::List<capnp::Text>::Builder list, std::span<const std::string> texts) {
  for (uint32_t i = 0; i < list.size(); ++i) list.set(i, texts[i]);
}

/// Gives the pages to the first member of the chain that takes them, which passes them on to the rest.
/// Returns the number of copies.
inline errand::Task<uint32_t> putAlong(errand::Cluster<Store> cluster, Strings chain, Strings keys,
                                       errand::BulkSource pages, errand::Ref<Listener> listener = {}) {
  for (std::span rest(chain); !rest.empty(); rest = rest.subspan(1)) {
    auto request = cluster.member(rest[0]).putRequest();
    fill(request.initKeys(keys.size()), keys);
    fill(request.initChain(rest.size() - 1), rest.subspan(1));
    request.setPages(request.attach(pages));
    if (listener) request.setListener(listener);
    const auto reply = co_await request.timeout(kHopTimeout * rest.size()).send();
    if (reply || rest.size() == 1) co_return reply->getCopies();
  }
  co_return 0;
}

}  // namespace block_cache
