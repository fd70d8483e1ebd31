#include <errand/rpc/cluster/dns.h>

#include <errand/transport/environment.h>
#include <errand/transport/loop.h>

namespace errand::detail {
namespace {

class Lookup : public ValueOperation<std::vector<std::string>> {
 public:
  Lookup(Scheduler* scheduler, const Address& address) : ValueOperation(scheduler) {
    lookup_ = scheduler->loop().environment().resolve(address, [this](Result<std::vector<Address>> found) {
      if (!found) return finish(found.error());
      std::vector<std::string> addresses;
      for (const Address& one : *found) addresses.push_back(one.toString());
      succeed(std::move(addresses));
    });
  }

  void cancel(const Error& why, Urgency) override {
    lookup_.reset();
    finish(why);
  }

 private:
  std::unique_ptr<Dial> lookup_;
};

}  // namespace

Pending<std::vector<std::string>> resolveAll(Scheduler& node, const Address& address) {
  const auto lookup = makeOperation<Lookup>(&node, address);
  node.root().adopt(*lookup);
  return Pending<std::vector<std::string>>(*lookup);
}

}  // namespace errand::detail
