#pragma once

#include <errand/rpc/actor.h>
#include <errand/rpc/observe/call_meters.h>
#include <errand/rpc/server/mailbox_entry.h>

#include <memory>
#include <vector>

namespace errand::detail {

/// What has been found out about the methods of one actor's object, as each was first called.
class MethodTable {
 public:
  struct Method {
    uint64_t interfaceId;
    BoundMethod bound;
    MethodTally& tally;
    MailboxEntry::Concurrency concurrency;
    std::unique_ptr<Method> next;  // With the same index, in another interface.
  };

  /// Null if it has not been added. It stays where it is until `clear`.
  const Method* find(uint64_t interfaceId, uint16_t index) const {
    const Method* method = index < size_ ? byIndex_[index].get() : nullptr;
    while (method != nullptr && isUnlikely(method->interfaceId != interfaceId)) method = method->next.get();
    return method;
  }

  const Method& add(uint64_t interfaceId, uint16_t index, const BoundMethod& bound, MethodTally& tally) {
    using Concurrency = MailboxEntry::Concurrency;
    if (index >= size_) byIndex_.resize(size_ = index + size_t{1});
    const Concurrency concurrency = bound.info->reentrant ? Concurrency::Reentrant : Concurrency::AsActor;
    byIndex_[index] =
        std::make_unique<Method>(Method{interfaceId, bound, tally, concurrency, std::move(byIndex_[index])});
    return *byIndex_[index];
  }

  void clear() { *this = {}; }

 private:
  std::vector<std::unique_ptr<Method>> byIndex_;
  size_t size_ = 0;
};

}  // namespace errand::detail
