// Bulk fields that pass along a chain of hosts, from and to pieces, files and a device.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "calls.h"

#include <errand/transport/base/codec.h>

namespace workload {
namespace {

using namespace errand;

constexpr size_t kMaxHops = 3;

/// Its memory is the host's. It is ready late, but copies at once, since nothing here can block for a copy.
class SimulatedDevice final : public DeviceKind {
 public:
  explicit SimulatedDevice(Run& run) : run_(run) {}

  Result<Buffer> allocate(size_t) override { return Error(ErrorCode::Overloaded, "the device is full"); }
  Status copyFromHost(MutableBytes, Bytes) override { return blocked(); }
  Status copyToHost(MutableBytes, Bytes) override { return blocked(); }
  Result<Allocation> allocationOf(Bytes bytes) override { return Allocation{bytes, 1}; }
  Result<Buffer> allocateStaging(size_t sizeBytes) override {
    const auto memory = std::make_shared<std::vector<std::byte>>(sizeBytes);
    return Buffer(*memory, memory);
  }
  void startCopies(Direction, std::span<const Copy> copies, Done done) override {
    for (const Copy& copy : copies) std::ranges::copy(copy.from, copy.to.begin());
    done({});
  }
  void whenReady(const Done& ready) override {
    run_.simulation().after(run_.someTime(1ms), [ready] { ready({}); });
  }

 private:
  Status blocked() {
    run_.fail("the loop waited for a device");
    return {};
  }

  Run& run_;
};

/// Somewhere for bytes to be, chosen at random.
class Place {
 public:
  Place(Run& run, DeviceKind& device, size_t sizeBytes) : loan_(run.lend(sizeBytes)) {
    const uint64_t kind = run.below(4);
    if (kind == 0) {
      const int made = memfd_create("chain", MFD_CLOEXEC);
      file_ = BulkFile::duplicate(made).value().range(run.below(100), sizeBytes);
      close(made);
    }
    device_ = kind == 1 ? &device : nullptr;
    const size_t mostBytes = 1 + sizeBytes / (1 + run.below(run.oneIn(2) ? 3 : 40));
    for (MutableBytes rest = loan_.bytes(); !rest.empty(); rest = rest.subspan(pieces_.back().size()))
      pieces_.push_back(rest.first(std::min<size_t>(rest.size(), 1 + run.below(2 * mostBytes))));
  }

  BulkSource fill(Bytes bytes) {
    if (file_) {
      detail::writeFile(file_->file, file_->offset, bytes).value();
      return *file_;
    }
    loan_.fill(bytes);
    return device_ != nullptr ? BulkSource(pieces_).in(*device_) : pieces_;
  }
  BulkDestination destination() const {
    if (file_) return *file_;
    return device_ != nullptr ? BulkDestination(pieces_).in(*device_) : pieces_;
  }
  bool holds(Bytes bytes) {
    return (!file_ || detail::readFile(file_->file, file_->offset, loan_.bytes())) &&
           same(loan_.bytes(), bytes);
  }
  void takeBack() { loan_.takeBack(); }

 private:
  Loan& loan_;
  std::vector<MutableBytes> pieces_;
  std::optional<FileRange> file_;
  DeviceKind* device_;
};

struct Chain {
  Entry& entry;
  std::vector<size_t> hosts;
  size_t sizeBytes;
  /// The field is a result, which the last host makes.
  bool pulls;
  bool probe;
  bool cancelled = false;
  bool arrived = false;

  Bytes bytes() const { return pattern(entry.id, kFirstBulk, sizeBytes); }
};

class Chains final : public Activity {
 public:
  explicit Chains(Run& run) : Activity(run), device_(run) {}

  std::vector<std::string> goals() const override {
    return {"chain: ok",
            "a field was forwarded",
            "a field was kept and passed on",
            "a reply's field was forwarded",
            "some ranges were fetched",
            "a chain was cancelled"};
  }
  // An actor for each place in a chain, so that no chain waits for a window that an earlier hop holds.
  void onBoot(Machine& machine) override {
    for (size_t hop = 0; hop < kMaxHops; ++hop)
      machine.node->publish(concat("hop", hop), machine.node->spawn<Hop>(*this, machine, hop));
  }
  void act(Machine& machine) override {
    std::vector<size_t> hosts(1 + run_.below(kMaxHops));
    for (size_t& host : hosts) host = run_.below(run_.hosts());
    start(machine, std::move(hosts), run_.someSize(), false);
  }
  void probe(Machine& machine, size_t toHost) override {
    if (run_.settings().options[toHost].maxActorsPerConnection > 1) start(machine, {toHost}, 100, true);
  }

 private:
  class Hop final : public TargetActor {
   public:
    Hop(Chains& chains, Machine& machine, size_t hop) : chains_(chains), machine_(machine), hop_(hop) {}

   private:
    Task<> reentrant(ReentrantCall call) override { return chains_.handle(machine_, hop_, std::move(call)); }

    Chains& chains_;
    Machine& machine_;
    const size_t hop_;
  };

  static Request<Cargo, Cargo> request(Node& node, const Chain& chain, size_t hop) {
    auto request =
        node.connect<Target>(concat(hostName(chain.hosts[hop]), ":7000/hop", hop)).reentrantRequest();
    request.setId(chain.entry.id);
    return request;
  }

  void start(Machine& machine, std::vector<size_t> hosts, size_t sizeBytes, bool probe) {
    Entry& entry = run_.ledger().open("chain", machine.host, hosts[0]);
    entry.dueBy = run_.simulation().now() + kCallTimeout + 2 * kGraceTime + kTimerSlack;
    Chain& chain = chains_.emplace(entry.id, Chain{entry, std::move(hosts), sizeBytes, run_.oneIn(3), probe})
                       .first->second;
    const auto running = std::make_shared<Pending<void>>(machine.node->start(send(*machine.node, chain)));
    const bool cancels = !probe && run_.oneIn(4);
    ++machine.openJobCalls;
    machine.node->start(follow(running)).then([this, &machine, &chain](const Status& status) {
      --machine.openJobCalls;
      conclude(chain, status);
    });
    if (!cancels) return;
    machine.after(run_.someTime(3ms), [&chain, weak = std::weak_ptr(running)] {
      chain.cancelled = true;
      if (const auto pending = weak.lock()) pending->cancel();
    });
  }

  static Task<> follow(std::shared_ptr<Pending<void>> running) { (co_await *running).value(); }

  Task<> send(Node& node, Chain& chain) {
    auto call = request(node, chain, 0);
    std::optional<Place> place;
    if (!chain.pulls)
      call.setFirst(call.attach(place.emplace(run_, device_, chain.sizeBytes).fill(chain.bytes())));
    const auto reply = co_await call.send();
    if (place) place->takeBack();
    reply.status().value();
    if (chain.pulls) co_await receive(chain, reply->bulk(reply->getFirst()));
  }

  void conclude(Chain& chain, const Status& status) {
    // The error may be a fetch's, which says nothing of the call's delivery.
    run_.ledger().ended(chain.entry, status ? status : status.error().withDelivery(Delivery::Unknown));
    if (status)
      return run_.ledger().require(chain.arrived, chain.entry, "succeeded before its field arrived");
    const ErrorCode code = status.error().code();
    if (chain.cancelled) run_.cover("a chain was cancelled");
    const bool limit = code == ErrorCode::Overloaded || code == ErrorCode::TooLarge;
    const bool outage = code == ErrorCode::Disconnected || code == ErrorCode::Cancelled ||
                        code == ErrorCode::DeadlineExceeded;
    run_.ledger().require(!chain.probe && (limit || (outage && (run_.settings().rough || chain.cancelled))),
                          chain.entry, "failed for no reason");
  }

  Task<> handle(Machine& machine, size_t hop, Call<Cargo, Cargo> call) {
    Chain& chain = chains_.at(call.params().getId());
    if (hop == 0) run_.ledger().ran(chain.entry, machine.boot);
    const bool last = hop + 1 == chain.hosts.size();
    if (chain.pulls && last) {
      call.results().setFirst(call.attach(share(*machine.node, chain.bytes())));
    } else if (chain.pulls) {
      const auto reply = co_await request(*machine.node, chain, hop + 1).send();
      call.results().setFirst(call.attach(reply->bulk(reply->getFirst()).forward()));
      run_.cover("a reply's field was forwarded");
    } else if (last) {
      co_await receive(chain, call.bulk(call.params().getFirst()));
    } else {
      co_await passOn(chain, call.bulk(call.params().getFirst()), request(*machine.node, chain, hop + 1));
    }
  }

  Task<> passOn(Chain& chain, IncomingBulk bulk, Request<Cargo, Cargo> next) {
    if (run_.oneIn(2)) {
      next.setFirst(next.attach(bulk.forward()));
      (co_await next.send()).value();
      run_.cover("a field was forwarded");
      co_return;
    }
    Place kept(run_, device_, chain.sizeBytes);
    BulkCopy copy = bulk.tee(kept.destination());
    next.setFirst(next.attach(std::move(copy.source)));
    const Status passed = (co_await next.send()).status();
    if (!passed) copy.stored.cancel();
    const Status stored = co_await copy.stored;
    run_.ledger().require(!stored || kept.holds(chain.bytes()), chain.entry, "left a damaged copy");
    kept.takeBack();
    passed.value();
    stored.value();
    run_.cover("a field was kept and passed on");
  }

  Task<> receive(Chain& chain, IncomingBulk bulk) {
    std::vector<ByteRange> ranges;
    const bool whole = run_.oneIn(2);
    for (uint64_t at = 0; at < chain.sizeBytes;) {
      const uint64_t sizeBytes =
          whole ? chain.sizeBytes : std::min(chain.sizeBytes - at, 1 + run_.below(1 + chain.sizeBytes / 3));
      if (whole || run_.oneIn(2))
        ranges.insert(ranges.begin() + run_.below(ranges.size() + 1), {at, sizeBytes});
      at += sizeBytes;
    }
    std::vector<std::byte> wanted;
    for (const auto& [offset, sizeBytes] : ranges)
      detail::append(wanted, chain.bytes().subspan(offset, sizeBytes));
    Place place(run_, device_, wanted.size());
    auto fetching = whole ? bulk.readInto(place.destination()) : bulk.readInto(place.destination(), ranges);
    const Status fetched = co_await fetching;
    run_.ledger().require(!fetched || place.holds(wanted), chain.entry, "had a damaged field");
    place.takeBack();
    fetched.value();
    chain.arrived = true;
    if (ranges.size() > 1) run_.cover("some ranges were fetched");
  }

  SimulatedDevice device_;
  std::map<uint64_t, Chain> chains_;
};

}  // namespace

std::unique_ptr<Activity> makeChains(Run& run) { return std::make_unique<Chains>(run); }

}  // namespace workload
