#include <errand/rpc/admin/collector.h>

#include <errand/rpc/threads/group_member.h>

namespace errand::detail {
namespace {

// Kubernetes gives a probe one second, and a request may wait for two rounds.
constexpr Duration kLongestRound = std::chrono::milliseconds(400);

NodeReport reportOf(const Node& node, Collector::Depth depth) {
  NodeReport report;
  report.health = node.health();
  if (depth >= Collector::Depth::Statistics) report.statistics = node.statistics();
  if (depth >= Collector::Depth::Calls) report.calls = node.callsInFlight(Collector::kMaxCalls);
  return report;
}

}  // namespace

Collector::Collector(NodeCore& node)
    : node_(node),
      reports_(groupMemberOf(node) != nullptr ? groupMemberOf(node)->seats().size() : 1),
      askedAt_(reports_.size(), kNever) {}

void Collector::ask(Reader& reader) {
  nextRound_.pushBack(reader);
  if (!Timer::running()) startRound();
}

void Collector::startRound() {
  thisRound_.takeAll(nextRound_);
  Depth depth = Depth::Health;
  for (const Reader& reader : thisRound_) depth = std::max(depth, reader.depth);
  roundStartedAt_ = node_.loop().now();
  awaited_ = 0;
  const GroupMember* group = groupMemberOf(node_);
  const size_t own = group != nullptr ? group->index() : 0;
  for (size_t member = 0; member < reports_.size(); ++member) {
    if (member == own || askedAt_[member] != kNever) continue;
    const Status asked = group->seats()[member].queue->deliver(
        [home = group->seats()[own].queue, self = std::weak_ptr(self_), member, depth](Node& node) {
          (void)home->deliver([self, member, depth, report = reportOf(node, depth)](Node&) mutable {
            if (const auto collector = self.lock()) (*collector)->onReport(member, depth, std::move(report));
          });
        });
    if (asked) {
      askedAt_[member] = roundStartedAt_;
      ++awaited_;
    } else {
      reports_[member].health = {Health::NotServing, "it has stopped"};
    }
  }
  reports_[own] = reportOf(node_.facade(), depth);
  // A timer, even for no time, since timers come before the calls that are queued.
  node_.loop().startTimer(*this, awaited_ > 0 ? kLongestRound : Duration(0));
}

void Collector::onReport(size_t member, Depth depth, NodeReport report) {
  // The last statistics stay, to stand in if it is slow the next time.
  if (depth == Depth::Health) report.statistics = std::move(reports_[member].statistics);
  reports_[member] = std::move(report);
  if (std::exchange(askedAt_[member], kNever) == roundStartedAt_ && Timer::running() && --awaited_ == 0)
    run();
}

void Collector::run() {
  stop();
  const TimePoint now = node_.loop().now();
  for (size_t member = 0; member < reports_.size(); ++member)
    reports_[member].silence = askedAt_[member] == kNever ? Duration(0) : now - askedAt_[member];
  while (Reader* reader = thisRound_.popFront()) reader->onReports(reports_);
  if (!nextRound_.empty()) startRound();
}

}  // namespace errand::detail
