// The sources of members that must be asked: DNS, and the user's resolver.
#include <errand/rpc/cluster/member_source.h>
#include <errand/rpc/cluster/membership.h>
#include <errand/transport/environment.h>

namespace errand::detail {
namespace {

// While a member is down the list may be out of date, so the source is asked this often at least.
constexpr Duration kUrgentRefresh = std::chrono::seconds(1);
// How long one family's addresses wait for the other's (RFC 8305, section 3).
constexpr Duration kResolutionDelay = std::chrono::milliseconds(50);

using MemberList = std::vector<ClusterMember>;

MemberList asMembers(MemberList members) { return members; }
MemberList asMembers(std::vector<std::string> addresses) { return withEqualWeights(std::move(addresses)); }

template <class Answer>
class PolledSource final : public MemberSource, Waiter, Timer {
 public:
  PolledSource(Membership& members, std::function<Pending<Answer>()> ask)
      : members_(members), ask_(std::move(ask)) {
    scheduler = &members.node();
  }
  ~PolledSource() override {
    if (answer_.valid()) PendingAccess::operation(answer_).setWaiter(nullptr);
  }

  bool isPolled() const override { return true; }
  bool refresh() override {
    if (answer_.valid() || Waiter::linked()) return true;
    const Duration usual = members_.options().refresh;
    if (!members_.empty() && scheduler->loop().now() - answeredAt_ <
                                 (members_.troubled() ? std::min(usual, kUrgentRefresh) : usual))
      return false;
    scheduler->loop().post(*this);
    return true;
  }

 private:
  // As a job, to ask or because the answer has come; and as a timer, because it has not.
  void run() override {
    // The resolver may drop the reference, or make a call through it and so queue this again.
    const Rc<Membership> owner(&members_);
    if (!answer_.valid()) return ask();
    if (answer_.ready()) {
      auto answer = PendingAccess::take(answer_);
      if (answer && answer->empty()) return finish(Membership::noMembers());
      return answer ? finish(asMembers(*std::move(answer))) : finish(answer.error());
    }
    PendingAccess::operation(answer_).setWaiter(nullptr);
    // Dropping it would wait for a lookup that blocks on another thread. That may still use the resolver.
    answer_.cancel();
    answer_.then([owner](const auto&) {});
    finish(Error(ErrorCode::Disconnected, "no answer came from DNS or the resolver within connectTimeout"));
  }

  void ask() {
    try {
      const RunningScope scope(scheduler, nullptr);
      answer_ = ask_();
      Waiter::unlink();
      Operation& operation = PendingAccess::operation(answer_);
      if (operation.done()) return scheduler->loop().post(*this);
      operation.setWaiter(this);
      scheduler->loop().startTimer(*this, scheduler->loop().options().connectTimeout);
    } catch (...) {
      answer_ = {};
      finish(describeException());
    }
  }

  void finish(const Result<MemberList>& found) {
    stop();
    Waiter::unlink();
    answeredAt_ = scheduler->loop().now();
    members_.update(found);
  }

  Membership& members_;
  const std::function<Pending<Answer>()> ask_;
  Pending<Answer> answer_;
  TimePoint answeredAt_;
};

class DnsLookup : public ValueOperation<MemberList> {
 public:
  /// `members` drops the lookup, and so cancels it, before it goes.
  DnsLookup(Scheduler* node, Membership& members) : ValueOperation(node), members_(members) {}

  void start(const std::pair<std::string, Address>& name) {
    const auto onFound = [this, scheme = name.first](const Result<std::vector<Address>>& found, bool last) {
      if (!found) return finish(found.error());
      found_.clear();
      for (const Address& one : *found) found_.push_back({scheme + one.toString()});
      if (!last) return scheduler()->loop().startTimer(lateTimer_, kResolutionDelay);
      lateTimer_.stop();
      succeed(std::move(found_));
    };
    lookup_ = environment().resolve(name.second, onFound);
  }

  void start(const std::string& service) {
    lookup_ = environment().resolveService(service, [this](const Result<std::vector<ServiceRecord>>& found) {
      if (!found) return finish(found.error());
      const uint16_t best = std::ranges::min(*found, {}, &ServiceRecord::priority).priority;
      MemberList members;
      for (const ServiceRecord& one : *found) {
        if (one.priority == best)
          members.push_back({one.target.toString(), std::max<uint32_t>(one.weight, 1)});
      }
      succeed(std::move(members));
    });
  }

  void cancel(const Error& why, Urgency) override {
    lookup_.reset();
    lateTimer_.stop();
    finish(why);
  }

 private:
  Environment& environment() const { return scheduler()->loop().environment(); }

  /// One family's addresses take effect now. The other's members stay as they are until the lookup ends.
  void onFamilyLate() {
    const auto isIpv6 = [](const std::string& address) { return address.find('[') != address.npos; };
    MemberList known = found_;
    for (const auto& member : members_.all()) {
      if (isIpv6(member->address) != isIpv6(found_.front().address)) known.push_back({member->address});
    }
    members_.update(known);
  }

  Membership& members_;
  MemberList found_;
  std::unique_ptr<Dial> lookup_;
  Calling<Timer, DnsLookup, &DnsLookup::onFamilyLate> lateTimer_{*this};
};

template <class Name>
std::unique_ptr<MemberSource> makeLookupSource(Membership& members, Name name) {
  return std::make_unique<PolledSource<MemberList>>(members, [&members, name = std::move(name)] {
    CallRuntime& node = members.node();
    const auto lookup = makeOperation<DnsLookup>(&node, members);
    node.root().adopt(*lookup);
    if (!lookup->done()) lookup->start(name);
    return Pending<MemberList>(*lookup);
  });
}

}  // namespace

std::unique_ptr<MemberSource> makeResolverSource(Membership& members, Resolver resolver) {
  return std::make_unique<PolledSource<std::vector<std::string>>>(members, std::move(resolver));
}

std::unique_ptr<MemberSource> makeDnsSource(Membership& members, std::string_view scheme, Address address) {
  return makeLookupSource(members, std::pair(std::string(scheme), std::move(address)));
}

std::unique_ptr<MemberSource> makeSrvSource(Membership& members, std::string name) {
  return makeLookupSource(members, std::move(name));
}

std::vector<ClusterMember> withEqualWeights(std::vector<std::string> addresses) {
  MemberList members;
  members.reserve(addresses.size());
  for (std::string& address : addresses) members.push_back({std::move(address)});
  return members;
}

}  // namespace errand::detail
