#include "check/service.h"

#include <errand/protocols/remote_memory.h>
#include <errand/rpc/messaging.h>

#include <algorithm>
#include <deque>

#include "commands.h"
#include "pattern.h"

namespace errand::cli {
namespace {

class CheckService final : public CheckActor {
 public:
  explicit CheckService(Node& node) : node_(node) {}

 private:
  /// The oldest makes way for another.
  static constexpr size_t kMaxLoans = 16;

  struct Loan {
    Buffer memory;
    ExposedMemory region{};
  };

  Task<> describe(DescribeCall call) override {
    const std::vector<TransportInfo> all = node_.transports();
    auto list = call.results().initTransports(all.size());
    for (size_t i = 0; i < all.size(); ++i) {
      list[i].setName(all[i].name);
      list[i].setUsable(all[i].usable);
      list[i].setDetail(all[i].detail);
    }
    return {};
  }

  Task<> mirror(MirrorCall call) override {
    IncomingBulk data = call.bulk(call.params().getData());
    if (data.size() > kMaxPayloadBytes)
      co_return call.fail(ErrorCode::TooLarge, "at most " + formatBytes(kMaxPayloadBytes) + " is mirrored");
    Buffer copy = node_.allocateUninitialized(data.size()).value();
    const Status read = co_await data.readInto(copy.bytes());
    if (!read) co_return call.fail(read.error());
    if (!Pattern{call.params().getSeed(), true}.matches(copy.bytes())) {
      ++damaged_;
      co_return call.fail(ErrorCode::Failed, "the payload arrived damaged");
    }
    call.results().setDamaged(damaged_);
    if (call.params().getBack()) call.results().setData(call.attach(std::move(copy)));
  }

  Task<> lend(LendCall call) override {
    const Bytes again = asBytes(call.params().getAgain());
    auto loan = std::ranges::find_if(loans_, [&](const Loan& old) {
      return old.region && std::ranges::equal(old.region.key().pack(), again);
    });
    if (loan == loans_.end()) {
      if (loans_.size() == kMaxLoans) loans_.pop_front();
      loans_.push_back({node_.allocate(kLentBytes).value()});
      loan = loans_.end() - 1;
    }
    loan->region = {};
    std::ranges::fill(loan->memory.bytes(), std::byte{});
    loan->region = node_.messaging().expose(loan->memory.bytes(), {.read = true, .write = true}).value();
    const std::vector<std::byte> key = loan->region.key().pack();
    std::ranges::copy(key, asBytes(call.results().initKey(key.size())).begin());
    return {};
  }

  Node& node_;
  uint64_t damaged_ = 0;
  std::deque<Loan> loans_;
};

}  // namespace

void publishCheckService(Node& node) { node.publish("check", node.spawn<CheckService>(node)); }

}  // namespace errand::cli
