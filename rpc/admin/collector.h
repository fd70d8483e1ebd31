#pragma once

#include <errand/rpc/core/node_core.h>

#include <functional>
#include <memory>
#include <vector>

namespace errand::detail {

/// What one node last said of itself.
struct NodeReport {
  HealthReport health;
  Statistics statistics;
  std::vector<CallInFlight> calls;
  /// How long it has left the question unanswered.
  Duration silence{};
};

/// Gathers the reports of a node, or of every member of its group. A member that is slow to answer holds up
/// no request for long, and has one question waiting at most.
class Collector final : Timer {
 public:
  /// Each includes the one before.
  enum class Depth : uint8_t { Health, Statistics, Calls };
  static constexpr size_t kMaxCalls = 100;

  /// It hears once, from the loop, and may then be destroyed.
  class Reader : public Listed<Reader> {
   public:
    virtual void onReports(const std::vector<NodeReport>& reports) = 0;
    Depth depth = Depth::Health;

   protected:
    ~Reader() = default;
  };

  explicit Collector(NodeCore& node);

  void ask(Reader& reader);

 private:
  void startRound();
  void onReport(size_t member, Depth depth, NodeReport report);
  void run() override;

  NodeCore& node_;
  /// Answers reach it through this, on its own thread.
  const std::shared_ptr<Collector*> self_ = std::make_shared<Collector*>(this);
  std::vector<NodeReport> reports_;
  std::vector<TimePoint> askedAt_;  // kNever once it has answered.
  TimePoint roundStartedAt_;
  size_t awaited_ = 0;
  List<Reader> thisRound_;
  List<Reader> nextRound_;
};

}  // namespace errand::detail
