#include <errand/rpc/etcd/member_watch.h>

#include <errand/rpc/cluster/membership.h>
#include <errand/rpc/etcd/client.h>
#include <errand/transport/base/text.h>

#include <map>

namespace errand::detail {
namespace {

/// Lists the prefix, watches it from that revision on, and starts again after any trouble. Its task shares
/// it, since that runs on for a moment after the Membership has gone.
class PrefixWatch : Immovable {
 public:
  PrefixWatch(Membership& owner, EtcdAddress address)
      : members(&owner), etcd_(owner.node(), std::move(address)) {
    std::string end = etcd_.prefix();
    ++end.back();
    range_ =
        concat(R"("key":)", EtcdClient::encode(etcd_.prefix()), R"(,"range_end":)", EtcdClient::encode(end));
  }

  static Task<> follow(std::shared_ptr<PrefixWatch> self) {
    for (;;) {
      try {
        co_await self->list();
        co_await self->watch();
      } catch (...) {
        // NotFound is a compaction, and no trouble.
        const Error error = describeException();
        if (error.code() != ErrorCode::Cancelled && error.code() != ErrorCode::NotFound &&
            self->members != nullptr)
          self->members->update(error);
      }
      self->current = false;
      auto pause = self->etcd_.pauseAfter(++self->failures_);
      const Status waited = co_await pause;
      if (!waited) co_return;
    }
  }

  /// Null once it has gone.
  Membership* members;
  /// Whether the members are what etcd has.
  bool current = false;

 private:
  Task<> list() {
    auto asking = etcd_.request("/v3/kv/range", concat("{", range_, "}"));
    const EtcdClient::Answer answer = co_await std::move(asking);
    revision_ = answer.json["header"]["revision"].integer();
    found_.clear();
    for (const JsonView& entry : answer.json["kvs"].items()) put(entry);
    // An etcd that has lost its data or its leases lists nobody until the nodes have announced again.
    publish(false);
    current = true;
  }

  /// Returns when the watch has ended, or its member no longer answers.
  Task<> watch() {
    auto asking = etcd_.request("/v3/watch", concat(R"({"create_request":{)", range_,
                                                    R"(,"start_revision":")", revision_ + 1, "\"}}"));
    const EtcdClient::Answer stream = co_await std::move(asking);
    for (;; failures_ = 0) {
      auto reading = stream.exchange->nextLine(etcd_.node().loop().options().etcdLeaseTime / 2);
      const Result<std::string> line = co_await reading;
      if (line) {
        apply(EtcdClient::resultIn(*line));
        continue;
      }
      if (line.error().code() != ErrorCode::DeadlineExceeded) co_return;
      // Silence is usual, but a frozen member is silent too.
      auto probing = etcd_.request(
          "/v3/kv/range", concat(R"({"count_only":true,"key":)", EtcdClient::encode(etcd_.prefix()), "}"));
      const EtcdClient::Answer probe = co_await std::move(probing);
      failures_ = 0;
      // One address may lead to several members. An id is text here, since it may not fit an int64_t.
      const JsonView header = probe.json["header"];
      if (probe.server != stream.server ||
          header["member_id"].text() != stream.json["header"]["member_id"].text() ||
          header["revision"].integer() < revision_)
        co_return;
    }
  }

  void apply(const JsonView& result) {
    const std::vector<JsonView> events = result["events"].items();
    for (const JsonView& event : events) {
      found_.erase(EtcdClient::decode(event["kv"]["key"]));
      if (event["type"].text() != "DELETE") put(event["kv"]);
      revision_ = std::max(revision_, event["kv"]["mod_revision"].integer());
    }
    if (!events.empty()) publish(true);
  }

  void put(const JsonView& entry) {
    const std::string key = EtcdClient::decode(entry["key"]);
    // It belongs to a longer prefix.
    if (key.find('/', etcd_.prefix().size()) != key.npos) return;
    const Result<JsonView> value = JsonView::parse(EtcdClient::decode(entry["value"]));
    const std::string address = value ? (*value)["address"].text() : "";
    const int64_t weight = value && (*value)["weight"].exists() ? (*value)["weight"].integer() : 1;
    if (!Address::parsePeer(address) || weight < 1 || weight > ClusterMember::kMaxWeight)
      return etcd_.node().loop().log(
          LogLevel::Warning, concat("ignored etcd's key ", printable(key), ", which describes no member"));
    found_[key] = {address, static_cast<uint32_t>(weight)};
  }

  void publish(bool mayBeEmpty) {
    if (members == nullptr) return;
    std::vector<ClusterMember> all;
    all.reserve(found_.size());
    for (const auto& [key, member] : found_) all.push_back(member);
    all.empty() && !mayBeEmpty && !members->empty() ? members->update(Membership::noMembers())
                                                    : members->update(all);
  }

  EtcdClient etcd_;
  std::string range_;
  std::map<std::string, ClusterMember> found_;
  int64_t revision_ = 0;
  uint32_t failures_ = 0;
};

class EtcdSource final : public MemberSource {
 public:
  EtcdSource(Membership& members, EtcdAddress address)
      : watch_(std::make_shared<PrefixWatch>(members, std::move(address))),
        following_(startApart(members.node(), PrefixWatch::follow(watch_))) {}
  ~EtcdSource() override { watch_->members = nullptr; }

  bool refresh() override { return !watch_->current; }

 private:
  const std::shared_ptr<PrefixWatch> watch_;
  const Pending<void> following_;
};

}  // namespace

std::unique_ptr<MemberSource> makeEtcdSource(Membership& members, EtcdAddress address) {
  return std::make_unique<EtcdSource>(members, std::move(address));
}

}  // namespace errand::detail
