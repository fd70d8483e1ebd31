// One server's copy of the data, and the actor that reads it.
#pragma once

#include <map>

#include "replicated_kv.errand.h"

namespace rkv {

using Clock = std::chrono::steady_clock;

/// How long a backup answers reads without word from the primary.
inline constexpr auto kLease = std::chrono::seconds(2);

struct Table {
  struct Row {
    uint64_t version = 0;
    std::string value;
  };
  std::map<std::string, Row> rows;
  /// Until then, no write is acknowledged that is not in `rows`.
  Clock::time_point currentUntil = Clock::time_point::min();
};

class TableReader final : public ReplicaActor {
 public:
  explicit TableReader(const Table& table) : table_(table) {}

 private:
  errand::Task<> get(GetCall call) override {
    // A balanced reference takes this error to another server, since `get` is idempotent.
    if (Clock::now() >= table_.currentUntil)
      co_return call.fail(errand::ErrorCode::Overloaded, "this backup has not caught up with the primary");
    const std::string key = call.params().getKey();
    const auto found = table_.rows.find(key);
    if (found == table_.rows.end()) co_return call.fail(errand::ErrorCode::NotFound, "no such key: " + key);
    call.results().setValue(found->second.value);
  }

  const Table& table_;
};

}  // namespace rkv
