// Puts, gets and atomics, on regions that are revoked while they are in use.
#include "messages.h"

#include <errand/protocols/remote_memory.h>

#include <cstring>

namespace workload {
namespace {

using namespace errand;

constexpr size_t kWordBytes = 8;

/// A word in which each atomic has a bit of its own; then data for gets; then a fresh slot for each put.
struct Region {
  Loan& loan;
  uint64_t id;
  size_t dataBytes;
  MemoryKey key{};
  size_t usedBytes = kWordBytes + dataBytes;
  unsigned usedBits = 0;
  uint64_t confirmedBits = 0;
  bool revoked = false;
  /// What it held when its memory was taken back.
  std::vector<std::byte> remains{};

  Bytes contents() { return remains.empty() ? Bytes(loan.bytes()) : Bytes(remains); }
  uint64_t word() {
    uint64_t value = 0;
    std::memcpy(&value, contents().data(), kWordBytes);
    return value;
  }
  void takeBack() {
    if (remains.empty()) remains.assign(loan.bytes().begin(), loan.bytes().end());
    revoked = true;
    loan.takeBack();
  }
};

struct MemoryGrant {
  ~MemoryGrant() { drop(); }
  void drop() {
    handle = {};
    if (region != nullptr) std::exchange(region, nullptr)->takeBack();
  }

  ExposedMemory handle;
  Region* region = nullptr;
};

class RemoteMemory final : public Activity {
 public:
  using Activity::Activity;

  std::vector<std::string> goals() const override {
    return {"put: ok",
            "get: ok",
            "atomic: ok",
            "revoke: ok",
            "region dropped",
            "a stale key was refused",
            "a get followed a fence",
            "native remote operation",
            "remote operation by message"};
  }

  void act(Machine& machine) override {
    MemoryGrant& own = machine.state<MemoryGrant>();
    if (own.region == nullptr) return expose(machine);
    if (run_.oneIn(12)) return revoke(machine);
    if (run_.mayDrop() && run_.oneIn(30)) {
      run_.cover("region dropped");
      return own.drop();
    }
    const size_t toHost = run_.below(run_.hosts());
    Region* region = latest_[toHost];
    if (region == nullptr) return;
    const Access access{machine, endpointTo(machine, toHost), toHost, *region, false};
    for (uint64_t count = 1 + run_.below(4); count > 0; --count) {
      const uint64_t choice = run_.below(3);
      choice == 0 ? put(access) : choice == 1 ? get(access) : update(access);
    }
  }

  void quiesce(Machine& machine) override {
    if (machine.state<MemoryGrant>().region != nullptr) revoke(machine);
  }

  void probe(Machine& machine, size_t toHost) override {
    Machine& owner = *run_.machine(toHost);
    expose(owner);
    update({machine, endpointTo(machine, toHost), toHost, *latest_[toHost], true});
    run_.simulation().runUntil([this] { return run_.ledger().allEnded(); }, 10s);
    revoke(owner);
  }

  void check() override {
    for (const auto& late : lastChecks_) late();
  }

 private:
  struct Access {
    Machine& machine;
    Endpoint endpoint;
    size_t toHost;
    Region& region;
    bool probe;
  };

  void expose(Machine& machine) {
    const size_t dataBytes = run_.someSize();
    Loan& loan = run_.lend(kWordBytes + dataBytes + run_.settings().maxSizeBytes);
    Region& region = regions_.emplace_back(Region{loan, regions_.size(), dataBytes});
    std::memset(loan.bytes().data(), 0, loan.bytes().size());
    std::memcpy(loan.bytes().data() + kWordBytes, pattern(region.id, 1, dataBytes).data(), dataBytes);
    MemoryGrant& own = machine.state<MemoryGrant>();
    const ExposeOptions rights{.read = true, .write = true, .atomics = true, .nativeAtomics = run_.oneIn(2)};
    own.handle = machine.worker->expose(loan.bytes(), rights).value();
    own.region = latest_[machine.host] = &region;
    region.key = MemoryKey::unpack(own.handle.key().pack()).value();
  }

  void revoke(Machine& machine) {
    MemoryGrant& own = machine.state<MemoryGrant>();
    Region& region = *std::exchange(own.region, nullptr);
    const auto handle = std::make_shared<ExposedMemory>(std::move(own.handle));
    Entry& entry = run_.ledger().open("revoke", machine.host, machine.host);
    entry.confirmed = false;
    entry.dueBy = run_.simulation().now() + kGraceTime + kTimerSlack;
    region.revoked = true;
    handle->revoke().then([this, &entry, &region, handle](const Status& status) {
      run_.ledger().ended(entry, status);
      region.takeBack();
    });
  }

  Entry& open(const char* kind, const Access& access) {
    Entry& entry = run_.ledger().open(kind, access.machine.host, access.toHost);
    entry.confirmed = false;
    return entry;
  }

  /// Once it has failed as not delivered, `tookEffect` must never hold.
  void judge(const Access& access, const Entry& entry, const Status& status, bool interfered,
             std::function<bool()> tookEffect = nullptr) {
    if (status) return;
    const ErrorCode code = status.error().code();
    const bool stale = code == ErrorCode::Stale;
    if (stale) run_.cover("a stale key was refused");
    run_.ledger().require(!access.probe, entry, "failed on a healed network");
    run_.ledger().require(run_.settings().rough || interfered || (stale && access.region.revoked) ||
                              code == ErrorCode::Overloaded || code == ErrorCode::TooLarge,
                          entry, "failed for no reason");
    if (!tookEffect || status.error().delivery() != Delivery::NotDelivered) return;
    lastChecks_.emplace_back([this, &entry, tookEffect = std::move(tookEffect)] {
      run_.ledger().require(!tookEffect(), entry,
                            "took effect, but its caller was told that it was not delivered");
    });
  }

  void put(const Access& access) {
    Region& region = access.region;
    const size_t offset = region.usedBytes;
    const size_t sizeBytes = std::min<size_t>(run_.someSize(), region.key.size() - offset);
    region.usedBytes += sizeBytes;
    Entry& entry = open("put", access);
    const Bytes data = pattern(entry.id, 0, sizeBytes);
    const auto lent = std::make_shared<Lent>(run_, sizeBytes);
    std::copy(data.begin(), data.end(), lent->bytes().begin());
    const bool readsBack = run_.oneIn(3);
    watch(access.machine, entry, access.endpoint.put(region.key, offset, lent->source()), lent, !readsBack,
          [this, access, &entry, data, offset](const Status& status, bool interfered) {
            const auto slot = [&region = access.region, offset, data] {
              return region.contents().subspan(offset, data.size());
            };
            run_.ledger().require(!status || same(slot(), data), entry,
                                  "succeeded, but its data is not there");
            judge(access, entry, status, interfered,
                  [slot] { return !same(slot(), std::vector<std::byte>(slot().size())); });
          });
    if (!readsBack) return;
    access.endpoint.fence();
    read(access, offset, data, &entry);
  }

  void get(const Access& access) {
    const Bytes data = pattern(access.region.id, 1, access.region.dataBytes);
    const size_t skipped = run_.oneIn(2) ? 0 : run_.below(data.size() + 1);
    read(access, kWordBytes + skipped, data.subspan(skipped), nullptr);
  }

  /// `expected` is there unless `writer` fails.
  void read(const Access& access, size_t offset, Bytes expected, const Entry* writer) {
    Entry& entry = open("get", access);
    const auto lent = std::make_shared<Lent>(run_, expected.size());
    watch(access.machine, entry, access.endpoint.get(access.region.key, offset, lent->destination()), lent,
          true, [this, access, &entry, lent, expected, writer](const Status& status, bool interfered) {
            judge(access, entry, status, interfered);
            if (!status) return;
            if (writer != nullptr) run_.cover("a get followed a fence");
            if (same(lent->bytes(), expected)) return;
            lastChecks_.emplace_back([this, &entry, writer] {
              run_.ledger().require(writer != nullptr && !*writer->ending, entry, "read the wrong data");
            });
          });
  }

  // Each of these sets its bit. A second Add or Xor would clear it.
  void update(const Access& access) {
    Region& region = access.region;
    if (region.usedBits == 32) return;
    const uint64_t bit = uint64_t{1} << region.usedBits++;
    constexpr Atomic::Operation kOperations[] = {Atomic::Add,         Atomic::Add,         Atomic::Add,
                                                 Atomic::CompareSwap, Atomic::CompareSwap, Atomic::Or,
                                                 Atomic::Xor};
    Atomic atomic{kOperations[run_.below(std::size(kOperations))], bit, region.word()};
    if (atomic.operation == Atomic::CompareSwap) atomic.operand |= atomic.expected;
    if (run_.oneIn(8)) atomic.widthBytes = 4;
    Entry& entry = open("atomic", access);
    access.endpoint.fetchAtomic(region.key, 0, atomic)
        .then([this, access, &entry, atomic, bit,
               earlier = region.confirmedBits](const Result<uint64_t>& before) {
          run_.ledger().ended(entry, before.status());
          const auto isSet = [&target = access.region, bit] { return (target.word() & bit) != 0; };
          judge(access, entry, before.status(), false, isSet);
          if (!before) return;
          const bool applies = atomic.operation != Atomic::CompareSwap || *before == atomic.expected;
          run_.ledger().require(isSet() == applies, entry, "did not take effect exactly once");
          run_.ledger().require(
              (*before & earlier) == earlier && (*before & (bit | ~access.region.word())) == 0, entry,
              "returned a value that the word did not hold");
          if (applies) access.region.confirmedBits |= bit;
        });
  }

  std::deque<Region> regions_;
  std::map<size_t, Region*> latest_;  // By host.
  std::vector<std::function<void()>> lastChecks_;
};

}  // namespace

std::unique_ptr<Activity> makeRemoteMemory(Run& run) { return std::make_unique<RemoteMemory>(run); }

}  // namespace workload
