// One server under load from many clients. The rig checks each call against the promises that load can break.
#pragma once

#include <errand/rpc/node.h>
#include <errand/transport/sim/simulation.h>

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "workload.errand.h"

namespace workload {

using namespace std::chrono_literals;

/// A turn runs handlers for this long, and then the one that it has begun.
inline constexpr errand::Duration kTurnTime = 1100us;

/// The defaults, whatever the ERRAND_* variables say.
errand::Options defaultOptions();

/// What a call asks of its handler, and how it is sent.
struct Demand {
  /// Spent without awaiting.
  errand::Duration compute{};
  /// Awaited, after that.
  errand::Duration sleep{};
  errand::Duration timeout = 30s;
  size_t paramBytes = 0;
  size_t resultBytes = 0;
  /// Goes to the server's second actor.
  bool aside = false;
  bool reentrant = false;
};

/// What became of a call.
struct Outcome {
  uint64_t id;
  size_t client;
  Demand demand;
  errand::TimePoint sentAt;
  errand::PendingCall<Cargo> pending{};
  std::optional<errand::TimePoint> cancelledAt{};
  std::optional<errand::TimePoint> startedAt{};
  errand::TimePoint endedAt{};
  std::optional<errand::Status> ending{};

  bool succeeded() const { return ending && ending->ok(); }
  /// As Overloaded and NotDelivered.
  bool refused() const;
  errand::Duration latency() const { return endedAt - sentAt; }
};

class LoadRig {
 public:
  explicit LoadRig(const errand::SimulationOptions& options = {},
                   const errand::Options& serverOptions = defaultOptions());
  ~LoadRig();

  /// Gives its number. It dials with its first call.
  size_t addClient(const errand::Options& options = defaultOptions());
  /// Adds so many, and has each make one call that costs nothing.
  void connectClients(size_t count);
  errand::Node& node(size_t client) { return *clients_[client].node; }
  static std::string hostOf(size_t client);
  /// Its calls may take any time to reach the server, or be held back there, so no check counts on them.
  void distrust(size_t client) { clients_[client].prompt = false; }

  Outcome& send(size_t client, const Demand& demand);
  void cancel(Outcome& outcome);
  /// Sends a call at random times, `perSecond` on average, from each client in turn. Returns after
  /// `duration`.
  void offer(double perSecond, errand::Duration duration, const std::function<Demand()>& demand);
  /// Keeps `count` calls in flight until `until`.
  void keepBusy(size_t client, size_t count, const Demand& demand, errand::TimePoint until);
  void runFor(errand::Duration duration);
  void awaitEndings();
  /// Awaits every ending, and makes the last checks. Gives the first promise that was broken, or nothing.
  std::string finish();

  errand::TimePoint now() const { return simulation.now(); }
  size_t count(const std::function<bool(const Outcome&)>& matches) const;
  void require(bool kept, std::string_view breach);

  errand::Simulation simulation;
  errand::Node server;
  /// In the order sent. Those of `connectClients` are left out.
  std::deque<Outcome> outcomes;
  uint64_t peakMemoryBytes = 0;
  /// The most that a small call takes from one node to another.
  errand::Duration transitTime = 200us;

 private:
  class Actor;
  struct Client {
    std::unique_ptr<errand::Node> node;
    errand::Ref<Target> actors[2];
    bool prompt = true;
    /// Before its first call, which otherwise waits for a handshake too.
    bool connected = false;
    uint64_t lastStarted[2] = {};
    /// The place in `starts_` after that of its last call.
    size_t startsSeen = 0;
  };
  struct Start {
    size_t client;
    errand::TimePoint time;
  };

  Outcome& dispatch(size_t client, const Demand& demand, std::function<void()> done);
  void onEnd(Outcome& outcome, const errand::Status& status);
  errand::Task<> handle(errand::Call<Cargo, Cargo> call);
  void checkStart(Outcome& outcome, errand::TimePoint deadline);
  /// `previous` is the last of its client's calls to have started.
  void checkFairness(const Outcome& outcome, uint64_t previous);
  void checkMemory();
  void require(bool kept, const Outcome& outcome, std::string_view breach);
  /// The most time from sending a small frame until the server has read it.
  errand::Duration timeToBeRead() const { return transitTime + kTurnTime + longestHandler_; }

  std::deque<Client> clients_;
  /// Of the first actor.
  std::vector<Start> starts_;
  errand::Duration longestHandler_{};
  size_t open_ = 0;
  bool leaving_ = false;
  std::string breach_;
};

}  // namespace workload
