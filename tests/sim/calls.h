// What the two sides of the calls share: the caller in calls.cpp, and the actors in call_handlers.cpp.
#pragma once

#include "activity.h"
#include "workload.errand.h"

namespace workload {

inline constexpr size_t kActors = 2;
enum Part : uint64_t { kParams, kFirstBulk, kSecondBulk, kResults, kResultBulk };
enum class Fetch : uint8_t { Into, Read, Borrow, Decline, Ignore, Cancel, Drop };
enum class Work : uint8_t { None, Compute, Sleep, Nest, Fail, Throw, Hang };

/// Decided by the caller, and looked up by the handler.
struct CallPlan {
  size_t actor = 0;
  bool reentrant = false;
  bool oneWay = false;
  int depth = 0;
  size_t paramBytes = 0;
  size_t resultBytes = 0;
  std::vector<size_t> bulkBytes{};
  std::optional<size_t> resultBulkBytes{};
  Work work = Work::None;
  /// Not by chance, but to show that everything works again.
  bool probe = false;
};

class Calls final : public Activity {
 public:
  using Activity::Activity;

  std::vector<std::string> goals() const override;
  void onBoot(Machine& machine) override;
  void act(Machine& machine) override;
  void probe(Machine& machine, size_t toHost) override;
  void check() override;

  const CallPlan& plan(uint64_t id) const { return plans_.at(id); }
  /// Sends a call now, from whatever handler is running. The task sees it to its end.
  errand::Task<> call(Machine& machine, errand::Node& node, int depth);
  /// Takes or leaves a bulk field in one of the ways that there are, and checks what came.
  errand::Task<errand::Status> fetch(errand::IncomingBulk bulk, Entry& entry, Part part, size_t sizeBytes);

 private:
  struct Flight;

  CallPlan makePlan(int depth);
  std::shared_ptr<Flight> send(Machine& machine, errand::Node& node, size_t toHost, const CallPlan& plan);
  void attach(errand::Node& node, errand::Request<Cargo, Cargo>& request, Flight& flight);
  void interruptLater(Machine& machine, const std::shared_ptr<Flight>& flight);
  errand::Task<> follow(std::shared_ptr<Flight> flight);
  void conclude(Flight& flight, const errand::Result<errand::Reply<Cargo>>& reply);
  void checkCause(const Flight& flight, const errand::Error& error);
  void spawn(Machine& machine, size_t actor);

  std::map<uint64_t, CallPlan> plans_;
  /// One-way calls that must run, unless the actor is stopped first.
  struct Promised {
    Entry* entry;
    uint64_t spawns;
  };
  std::vector<Promised> promised_;
  std::map<size_t, uint64_t> spawns_;  // By host.
};

errand::AnyLocal spawnTarget(Calls& calls, Machine& machine, bool reentrant, errand::Ref<Target>& ref);

inline errand::Bytes bytesOf(capnp::Data::Reader data) {
  return std::as_bytes(std::span(data.begin(), data.size()));
}
inline capnp::Data::Reader dataOf(errand::Bytes bytes) {
  return {reinterpret_cast<const capnp::byte*>(bytes.data()), bytes.size()};
}

/// A copy in one of the node's Buffers or, failing that, in other memory.
errand::SharedBuffer share(errand::Node& node, errand::Bytes bytes);

}  // namespace workload
