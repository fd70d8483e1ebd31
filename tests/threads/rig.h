// What the tests share. Boost.Test is not thread-safe, so only the main thread asserts.
#pragma once

#include <errand/rpc/blocking_client.h>
#include <errand/rpc/node_group.h>
#include <errand/rpc/offload.h>

#include <support/checks.h>
#include <support/pattern.h>

#include <future>
#include <set>
#include <thread>

#include "shard.errand.h"

namespace errand::test {

using namespace std::chrono_literals;
using Member = NodeGroup::Member;
using LoadCall = Call<Load, Load>;
using Script = std::function<Task<>(Member, LoadCall)>;

inline constexpr const char* kLoopback = "127.0.0.1:0";

/// Something that happens once, and that any thread can wait for.
class Event {
 public:
  void set() { promise_.set_value(); }
  void wait() const { future_.wait(); }

 private:
  std::promise<void> promise_;
  const std::shared_future<void> future_ = promise_.get_future();
};

/// Publishes a Shard as "shard", and returns it.
Ref<Shard> publishShard(Member member, Script script = nullptr);

/// A group whose members each publish a Shard.
struct Shards {
  explicit Shards(size_t size, const Script& script = nullptr, const Options& options = {},
                  std::string_view address = kLoopback);

  std::string name() const { return group.address() + "/shard"; }

  /// What `work(member)` returns on that member's thread.
  template <class Work>
  auto on(size_t index, Work work) {
    std::packaged_task<decltype(work(*members[index]))()> task([&] { return work(*members[index]); });
    auto result = task.get_future();
    group.poster(index).post([task = std::move(task)](Node&) mutable { task(); }).value();
    return result.get();
  }
  /// Runs the Task<> that `make(member)` returns there, to its end.
  Status run(size_t index, const std::function<Task<>(Member)>& make);

  std::vector<std::optional<Member>> members;
  std::vector<std::string> printed;  // Identity references.
  NodeGroup group;
};

/// Throws if the call fails.
uint64_t whereIs(const Ref<Shard>& shard);
/// For checks on other threads: it throws.
void require(bool holds, const char* what);
/// Runs `work(i)` on that many threads at once, and returns the first exception.
Status onThreads(size_t count, const std::function<void(size_t)>& work);

}  // namespace errand::test
