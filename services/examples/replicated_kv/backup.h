// A backup: it copies the primary, and answers reads for as long as it holds a lease.
#pragma once

#include <iostream>
#include <random>

#include "table.h"

namespace rkv {

class TableWriter final : public BackupActor {
 public:
  explicit TableWriter(Table& table) : table_(table) {}

 private:
  errand::Task<> changed(ChangedCall call) override { co_return store(call.params()); }
  errand::Task<> apply(ApplyCall call) override { co_return store(call.params()); }

  void store(Change::Reader change) {
    Table::Row& row = table_.rows[change.getKey()];
    if (change.getVersion() > row.version) row = {change.getVersion(), change.getValue()};
  }

  Table& table_;
};

/// Catches up, and then renews its lease until that fails.
inline errand::Task<errand::Error> serveOneTerm(errand::Ref<Primary> primary, errand::Ref<Backup> writer,
                                                Table& table) {
  std::random_device dice;
  const uint64_t id = std::uniform_int_distribution<uint64_t>()(dice);
  auto join = primary.joinRequest();
  join.setId(id);
  join.setBackup(writer);
  const auto joined = co_await join.timeout(errand::kForever).send();
  if (!joined) co_return joined.error();

  for (bool first = true;; first = false) {
    // Counted from before the call, the lease ends here no later than it does at the primary.
    const Clock::time_point asked = Clock::now();
    auto renew = primary.renewRequest();
    renew.setId(id);
    const auto renewed = co_await renew.send();
    if (!renewed) co_return renewed.error();
    table.currentUntil = asked + kLease;
    if (first) std::cout << "caught up with " << table.rows.size() << " keys" << std::endl;
    (co_await errand::sleep(errand::Duration(kLease) / 4)).value();
  }
}

inline errand::Task<> follow(errand::Node& node, errand::Ref<Primary> primary, Table& table) {
  for (;;) {
    table = {};
    const auto writer = node.spawn<TableWriter>(table);
    auto term = serveOneTerm(primary, writer.ref(), table);
    const errand::Error why = co_await std::move(term);
    writer.stop();
    std::cerr << "not following the primary: " << why.message() << '\n';
    (co_await errand::sleep(errand::Duration(kLease) / 4)).value();
  }
}

}  // namespace rkv
