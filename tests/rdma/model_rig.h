// What the tests of grants, ports and rails share.
#pragma once

#include <nic/control.h>

#include <sys/mman.h>
#include <unistd.h>

#include <list>

#include "link_rig.h"

namespace errand::test {

/// Settings of the model that last as long as this does.
class Settings : detail::Immovable {
 public:
  Settings() = default;
  ~Settings() {
    for (const auto& [name, value] : afterwards_) nic_model::set(name, value);
  }

  void set(const std::string& name, const std::string& value, const std::string& afterwards) {
    nic_model::set(name, value);
    afterwards_.emplace_front(name, afterwards);
  }

 private:
  std::list<std::pair<std::string, std::string>> afterwards_;
};

/// What a model's counter has gained.
class Gain {
 public:
  explicit Gain(const char* name) : name_(name), start_(nic_model::counter(name)) {}
  uint64_t operator()() const { return nic_model::counter(name_) - start_; }

 private:
  const char* name_;
  uint64_t start_;
};

/// Memory whose addresses fault when the CPU touches them. Each allocation is a file, which is its dma-buf.
class FakeDevice final : public DeviceKind {
 public:
  struct Memory {
    MutableBytes onDevice;
    /// The same bytes, for the test.
    MutableBytes view;
    detail::Fd file;
    uint64_t id;
    std::shared_ptr<bool> exists = std::make_shared<bool>(true);
  };

  ~FakeDevice() {
    while (!all_.empty()) free(all_.front());
  }

  Memory& make(size_t sizeBytes) {
    detail::Fd file(memfd_create("device", MFD_CLOEXEC));
    BOOST_REQUIRE(ftruncate(file.get(), static_cast<off_t>(sizeBytes)) == 0);
    const auto map = [&](int protection) {
      return MutableBytes(
          static_cast<std::byte*>(mmap(nullptr, sizeBytes, protection, MAP_SHARED, file.get(), 0)),
          sizeBytes);
    };
    return all_.emplace_back(Memory{map(PROT_NONE), map(PROT_READ | PROT_WRITE), std::move(file), ++lastId_});
  }
  void free(Memory& memory) {
    for (const MutableBytes mapping : {memory.onDevice, memory.view}) munmap(mapping.data(), mapping.size());
    *memory.exists = false;
    all_.remove_if([&](const Memory& other) { return &other == &memory; });
  }

  Result<Allocation> allocationOf(Bytes bytes) override {
    for (const Memory& memory : all_) {
      if (bytes.data() >= memory.onDevice.data() && bytes.end() <= Bytes(memory.onDevice).end())
        return Allocation{memory.onDevice, memory.id};
    }
    return unused();
  }
  Result<int> exportDmaBuf(const Allocation& allocation) override { return dup(find(allocation).file.get()); }
  Status prepareForPeerMemory(const Allocation&) override { return {}; }
  std::function<bool()> watch(const Allocation& allocation) override {
    return [exists = find(allocation).exists] { return *exists; };
  }
  std::string busAddress() override { return place; }

  Result<Buffer> allocate(size_t) override { return unused(); }
  Result<Buffer> allocateStaging(size_t) override { return unused(); }
  Status copyFromHost(MutableBytes, Bytes) override { return unused(); }
  Status copyToHost(MutableBytes, Bytes) override { return unused(); }
  void startCopies(Direction, std::span<const Copy>, Done done) override { done(unused()); }

  std::string place;

 private:
  static Error unused() { return {ErrorCode::InvalidArgument, "not a test's use of the device"}; }
  Memory& find(const Allocation& allocation) { return *std::ranges::find(all_, allocation.id, &Memory::id); }

  std::list<Memory> all_;
  uint64_t lastId_ = 0;
};

/// Moves memory from the far end to the near one, as a rendezvous does.
struct Mover : LinkRig {
  using LinkRig::LinkRig;

  struct Offer {
    std::vector<std::unique_ptr<detail::MemoryGrant>> grants;
    std::vector<detail::RemoteRegion> regions;
  };

  /// As much as the link will take.
  Offer offer(std::vector<Bytes> pieces, DeviceKind* device = nullptr) {
    Offer made;
    for (std::span<Bytes> rest = pieces; !rest.empty();) {
      const size_t first = made.regions.size();
      auto grant = far.link->remoteReads()->expose(
          {rest.first(std::min<size_t>(rest.size(), 240)), device, nullptr, 240}, made.regions);
      if (!grant) break;
      made.grants.push_back(std::move(grant));
      size_t covered = 0;
      for (const detail::RemoteRegion& region : std::span(made.regions).subspan(first))
        covered += region.sizeBytes;
      for (; !rest.empty() && covered >= rest[0].size(); rest = rest.subspan(1)) covered -= rest[0].size();
      if (covered > 0) rest[0] = rest[0].subspan(covered);
    }
    shareKeys();
    return made;
  }

  void startReads(const Offer& offer, MutableBytes into, Ending& ending, DeviceKind* device = nullptr) {
    for (const auto& [sizeBytes, key] : offer.regions) {
      detail::RemoteReads& reads = *near.link->remoteReads();
      device != nullptr ? reads.readIntoDevice(key, 0, into.first(sizeBytes), *device, ending)
                        : reads.read(key, 0, into.first(sizeBytes), ending);
      into = into.subspan(sizeBytes);
    }
    BOOST_TEST(into.empty());
  }

  void revoke(Offer& offer) {
    Ending revoked;
    size_t count = 0;
    for (const auto& grant : offer.grants) count += grant->startRevoking(revoked) ? 1 : 0;
    until([&] { return revoked.statuses.size() == count; });
    offer.grants.clear();
  }

  /// The keys that it took, or the first error.
  Result<size_t> move(std::vector<Bytes> pieces, MutableBytes into, DeviceKind* from = nullptr,
                      DeviceKind* to = nullptr) {
    Offer made = offer(std::move(pieces), from);
    Ending ending;
    startReads(made, into, ending, to);
    until([&] { return ending.statuses.size() == made.regions.size() || !near.failure; });
    revoke(made);
    for (const Status& status : ending.statuses) {
      if (!status) return status.error();
    }
    if (!near.failure) return near.failure.error();
    return made.regions.size();
  }
};

/// Every other page of `pool`, from the back.
inline std::vector<Bytes> scatteredPages(Bytes pool, size_t pageBytes) {
  std::vector<Bytes> pages;
  for (size_t end = pool.size(); end >= 2 * pageBytes; end -= 2 * pageBytes)
    pages.push_back(pool.subspan(end - pageBytes, pageBytes));
  return pages;
}

inline bool isGathered(Bytes whole, const std::vector<Bytes>& pieces) {
  for (const Bytes piece : pieces) {
    if (std::memcmp(whole.data(), piece.data(), piece.size()) != 0) return false;
    whole = whole.subspan(piece.size());
  }
  return whole.empty();
}

}  // namespace errand::test
