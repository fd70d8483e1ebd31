// The primary: it orders the writes, and passes them to the backups and the watchers.
#pragma once

#include <iostream>

#include "table.h"

namespace rkv {

class PrimaryStore final : public PrimaryActor {
 public:
  /// Writes overlap while they wait. They keep their order, since each is sent before its first `co_await`.
  static constexpr bool kReentrant = true;

  explicit PrimaryStore(Table& table) : table_(table) { table_.currentUntil = Clock::time_point::max(); }

 private:
  struct Member {
    errand::Ref<Backup> backup;
    Clock::time_point leaseEnd{};
  };

  errand::Task<> put(PutCall call) override {
    const std::string key = call.params().getKey();
    const Table::Row& row = table_.rows[key] = {++version_, call.params().getValue()};
    call.results().setVersion(row.version);

    // Independent, so that the write reaches everybody even if its caller gives up.
    std::map<uint64_t, errand::PendingCall<Backup::ApplyResults>> applying;
    for (const auto& [id, member] : members_)
      applying[id] = change(member.backup.applyRequest(), key, row).independent().timeout(kLease).send();
    std::map<uint64_t, errand::Pending<void>> room;
    for (const auto& [id, watcher] : watchers_)
      room[id] = change(watcher.changedRequest(), key, row).independent().send();

    for (auto& [id, pending] : applying) {
      const auto applied = co_await pending;
      if (!applied) evict(id, applied.error());
    }
    for (auto& [id, pending] : room) {
      const errand::Status sent = co_await pending;
      if (!sent && !call.cancelled()) watchers_.erase(id);
    }
    // An evicted backup may be alive, and answering reads without this write.
    if (const auto wait = evictedLeasesEnd_ - Clock::now(); wait.count() > 0)
      (co_await errand::sleep(wait)).value();
  }

  errand::Task<> watch(WatchCall call) override {
    const errand::Ref<Listener> listener = call.params().getListener();
    if (!listener) co_return call.fail(errand::ErrorCode::InvalidArgument, "there is no listener");
    watchers_[++lastWatcher_] = listener;
  }

  errand::Task<> join(JoinCall call) override {
    const errand::Ref<Backup> backup = call.params().getBackup();
    if (!backup) co_return call.fail(errand::ErrorCode::InvalidArgument, "there is no backup");
    // It gets new writes from here on, so none need wait for the copy.
    members_[call.params().getId()] = {backup};
    for (const auto& [key, row] : table_.rows) {
      auto request = change(backup.changedRequest(), key, row);
      (co_await request.send()).value();
    }
    (co_await backup.flush()).value();
  }

  errand::Task<> renew(RenewCall call) override {
    const auto found = members_.find(call.params().getId());
    if (found == members_.end()) co_return call.fail(errand::ErrorCode::Stale, "the backup must join again");
    found->second.leaseEnd = Clock::now() + kLease;
  }

  void evict(uint64_t id, const errand::Error& why) {
    const auto evicted = members_.extract(id);
    if (!evicted) return;
    evictedLeasesEnd_ = std::max(evictedLeasesEnd_, evicted.mapped().leaseEnd);
    std::cerr << "evicted a backup: " << why.message() << '\n';
  }

  template <class Request>
  static Request change(Request request, const std::string& key, const Table::Row& row) {
    request.setVersion(row.version);
    request.setKey(key);
    request.setValue(row.value);
    return request;
  }

  Table& table_;
  uint64_t version_ = 0;
  std::map<uint64_t, Member> members_;
  Clock::time_point evictedLeasesEnd_;
  std::map<uint64_t, errand::Ref<Listener>> watchers_;
  uint64_t lastWatcher_ = 0;
};

}  // namespace rkv
