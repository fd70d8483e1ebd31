#include "rig.h"

int main(int argc, char** argv) {
  return boost::unit_test::unit_test_main([] { return true; }, argc, argv);
}

namespace errand::test {
namespace {

class ScriptedShard final : public ShardActor {
 public:
  ScriptedShard(Member member, Script script) : member_(member), script_(std::move(script)) {}

 private:
  Task<> where(WhereCall call) override {
    call.results().setIndex(member_.index());
    return {};
  }

  Task<> mirror(MirrorCall call) override {
    IncomingBulk bulk = call.bulk(call.params().getBulk());
    Result<Buffer> data = co_await bulk.read();
    call.results().setNumber(call.params().getNumber());
    call.results().setData(call.params().getData());
    if (bulk.size() > 0) call.results().setBulk(call.attach(*std::move(data)));
  }

  Task<> script(ScriptCall call) override { return script_(member_, call); }

  Task<> sibling(SiblingCall call) override {
    const uint64_t index = call.params().getIndex();
    if (index == member_.index()) co_return call.results().setShard(self<Shard>());
    auto request = member_.connect<Shard>(index, "shard").siblingRequest();
    request.setIndex(index);
    const auto reply = co_await request.send();
    call.results().setShard(Ref<Shard>(reply->getShard()));
  }

  const Member member_;
  const Script script_;
};

}  // namespace

Ref<Shard> publishShard(Member member, Script script) {
  const auto shard = member.node().spawn<ScriptedShard>(member, std::move(script));
  member.node().publish("shard", shard);
  return shard.ref();
}

Shards::Shards(size_t size, const Script& script, const Options& options, std::string_view address)
    : members(size),
      printed(size),
      group(
          size, address,
          [&](Member member) {
            members[member.index()] = member;
            printed[member.index()] = publishShard(member, script).toString();
          },
          options) {}

Status Shards::run(size_t index, const std::function<Task<>(Member)>& make) {
  const auto outcome = std::make_shared<std::promise<Status>>();
  auto result = outcome->get_future();
  on(index, [&](Member member) {
    member.node().start(make(member)).then([outcome](const Status& status) { outcome->set_value(status); });
  });
  return result.get();
}

uint64_t whereIs(const Ref<Shard>& shard) { return shard.whereRequest().send().wait()->getIndex(); }

void require(bool holds, const char* what) {
  if (!holds) throw Exception(ErrorCode::Failed, std::string("expected ") + what);
}

Status onThreads(size_t count, const std::function<void(size_t)>& work) {
  std::vector<Status> outcomes(count);
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (size_t i = 0; i < count; ++i)
    threads.emplace_back([&, i] { outcomes[i] = thrownBy([&] { work(i); }); });
  for (std::thread& thread : threads) thread.join();
  for (const Status& outcome : outcomes) {
    if (!outcome) return outcome;
  }
  return {};
}

}  // namespace errand::test
