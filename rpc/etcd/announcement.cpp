#include <errand/rpc/etcd/announcement.h>

#include <errand/rpc/etcd/client.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

/// What the Announcement shares with its tasks, which run on for a moment after it has gone.
class Announcement::Lease {
 public:
  Lease(Directory& directory, EtcdAddress address, const AnnounceOptions& options)
      : etcd_(directory.node(), std::move(address)),
        addresses_(options.address.empty() ? directory.addresses()
                                           : std::vector{Address::parsePeer(options.address).value()}),
        weight_(options.weight) {
    if (addresses_.empty()) raiseMisuse("a node must listen before it announces itself");
    if (weight_ == 0 || weight_ > ClusterMember::kMaxWeight) raiseMisuse("a weight is from 1 to 65535");
  }

  static Task<> keep(std::shared_ptr<Lease> self, Rc<Operation> first) {
    Loop& loop = self->etcd_.node().loop();
    for (uint32_t failures = 0;;) {
      Status outcome;
      try {
        co_await self->renewOrAnnounce();
      } catch (...) {
        outcome = describeException().withContext("announcing this node");
      }
      first->finish(outcome);
      if (!outcome && failures == 0 && outcome.error().code() != ErrorCode::Cancelled)
        loop.log(LogLevel::Warning, outcome.error().message());
      failures = outcome ? 0 : failures + 1;
      auto pause = outcome ? sleepOn(self->etcd_.node(), loop.options().etcdLeaseTime / 3)
                           : self->etcd_.pauseAfter(failures);
      const Status waited = co_await pause;
      if (!waited) co_return;
    }
  }

  /// The key goes with the lease, unless a successor at the same address has taken it over.
  static Task<> revoke(std::shared_ptr<Lease> self) {
    if (self->id_ == 0) co_return;
    auto revoking = self->etcd_.request("/v3/lease/revoke", concat("{", self->idField(), "}"));
    co_await std::move(revoking);
  }

 private:
  std::string idField() const { return concat(R"("ID":")", id_, "\""); }

  Task<> renewOrAnnounce() {
    if (id_ != 0) {
      auto renewing = etcd_.request("/v3/lease/keepalive", concat("{", idField(), "}"));
      const EtcdClient::Answer renewed = co_await std::move(renewing);
      if (renewed.json["TTL"].integer() <= 0) id_ = 0;
    }
    if (id_ == 0) {
      listed_ = false;
      const auto seconds =
          std::chrono::ceil<std::chrono::seconds>(Duration(etcd_.node().loop().options().etcdLeaseTime));
      auto granting = etcd_.request("/v3/lease/grant", concat(R"({"TTL":)", seconds.count(), "}"));
      const EtcdClient::Answer granted = co_await std::move(granting);
      id_ = granted.json["ID"].integer();
      // A put with no lease would last for ever.
      if (id_ == 0) raise(Error(ErrorCode::Protocol, "etcd granted no lease"));
      if (address_.empty()) address_ = chooseAddress(granted.exchange->localAddress());
    }
    if (listed_) co_return;
    std::string name = address_;
    std::ranges::replace(name, '/', '!');
    const std::string value = concat(R"({"address":)", jsonString(address_), R"(,"weight":)", weight_, "}");
    auto putting = etcd_.request(
        "/v3/kv/put", concat(R"({"key":)", EtcdClient::encode(etcd_.prefix() + name), R"(,"value":)",
                             EtcdClient::encode(value), R"(,"lease":")", id_, "\"}"));
    co_await std::move(putting);
    listed_ = true;
  }

  // Of a wildcard's many addresses, the one that reaches etcd is the likeliest to reach the clients too.
  std::string chooseAddress(const Address& towardsEtcd) const {
    const auto found = std::ranges::find(addresses_, towardsEtcd.host, &Address::host);
    return (found != addresses_.end() && !found->isLoopback() ? *found : addresses_.front()).toString();
  }

  EtcdClient etcd_;
  const std::vector<Address> addresses_;
  const uint32_t weight_;
  std::string address_;
  int64_t id_ = 0;
  bool listed_ = false;
};

Announcement::Announcement(Directory& directory, EtcdAddress address, const AnnounceOptions& options)
    : node_(directory.node()), lease_(std::make_shared<Lease>(directory, std::move(address), options)) {}

Pending<void> Announcement::start() {
  first_ = makeOperation<Operation>(&node_);
  node_.root().adopt(*first_);
  keeping_ = startApart(node_, Lease::keep(lease_, first_));
  return Pending<void>(*first_);
}

void Announcement::onDrain() {
  if (!keeping_.valid()) return;
  keeping_ = {};
  first_->finish(Error(ErrorCode::Cancelled, "this node is draining"));
  // As a call, so that the drain waits for it.
  node_.countOutgoing(1);
  const RunningScope scope(&node_, nullptr);
  startOn(node_, Lease::revoke(lease_)).then([&node = node_](const Status& status) {
    if (!status && status.error().code() == ErrorCode::Disconnected)
      node.loop().log(LogLevel::Warning, status.error().withContext("withdrawing this node").message());
    node.countOutgoing(-1);
  });
}

}  // namespace errand::detail
