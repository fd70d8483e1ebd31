// Open-loop load: calls arrive at random at a set mean rate, whether or not earlier ones have ended. It knows
// no RPC library, so that `errand bench --overload` and its peer in tools/peers share one method.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <random>
#include <vector>

namespace workloads {

inline constexpr std::chrono::milliseconds kHandlerTime{1};
inline constexpr std::chrono::milliseconds kCallTimeout{100};
/// As multiples of the server's capacity.
inline constexpr double kOfferedLoads[] = {0.5, 0.9, 1.3, 2, 4, 10};
/// Calls in flight while capacity is measured: enough to keep the server busy.
inline constexpr int kCapacityCalls = 8;

/// How a handler spends its time. Either way the server handles one call at a time.
enum class Handler : uint8_t { Computes, Awaits };

inline void computeFor(std::chrono::nanoseconds time) {
  const auto end = std::chrono::steady_clock::now() + time;
  while (std::chrono::steady_clock::now() < end) continue;
}

class OpenLoop {
 public:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  enum class Outcome : uint8_t { Served, Refused, Expired };

  /// Warms up for half of `time`, so that queues fill, and then counts what arrives and what ends during
  /// `time`.
  OpenLoop(double callsPerSecond, Seconds time)
      : gapSeconds_(callsPerSecond),
        time_(time),
        countFrom_(after(next_, time / 2)),
        end_(after(countFrom_, time)) {}

  /// The arrival time of a call that is to be sent now, if there is one. Its deadline and its latency count
  /// from then, so a client that falls behind hides no delay.
  std::optional<Clock::time_point> takeArrival() {
    if (next_ >= end_ || next_ > Clock::now()) return {};
    const Clock::time_point arrival = next_;
    next_ = after(next_, Seconds(gapSeconds_(random_)));
    ++inFlight_;
    if (arrival >= countFrom_) ++offered_;
    return arrival;
  }

  void ended(Clock::time_point arrival, Outcome outcome) {
    --inFlight_;
    const Clock::time_point now = Clock::now();
    if (now < countFrom_ || now >= end_) return;
    const auto latency = now - arrival;
    if (outcome == Outcome::Refused) {
      ++refused_;
    } else if (outcome == Outcome::Expired || latency > kCallTimeout) {
      ++expired_;
    } else {
      latenciesMs_.push_back(std::chrono::duration<double, std::milli>(latency).count());
    }
  }

  bool finished() const { return next_ >= end_ && inFlight_ == 0; }

  static void printHeading() {
    printf("%-9s %5s %10s %10s %12s %10s %10s %8s %8s\n", "handler", "load", "offered/s", "goodput/s",
           "of capacity", "refused/s", "expired/s", "p50 ms", "p99 ms");
  }

  /// The latencies are of the calls that were served in time, and "-" if none was.
  void printRow(Handler handler, double load, double capacity) {
    const auto perSecond = [&](size_t calls) { return static_cast<double>(calls) / time_.count(); };
    const size_t served = latenciesMs_.size();
    printf("%-9s %5.1f %10.0f %10.0f %12.2f %10.0f %10.0f",
           handler == Handler::Computes ? "computes" : "awaits", load, perSecond(offered_), perSecond(served),
           perSecond(served) / capacity, perSecond(refused_), perSecond(expired_));
    std::sort(latenciesMs_.begin(), latenciesMs_.end());
    if (served > 0) {
      printf(" %8.1f %8.1f\n", latenciesMs_[served / 2], latenciesMs_[served * 99 / 100]);
    } else {
      printf(" %8s %8s\n", "-", "-");
    }
    fflush(stdout);
  }

 private:
  static Clock::time_point after(Clock::time_point start, Seconds time) {
    return start + std::chrono::duration_cast<Clock::duration>(time);
  }

  std::mt19937_64 random_;
  std::exponential_distribution<double> gapSeconds_;
  const Seconds time_;
  Clock::time_point next_ = Clock::now();
  const Clock::time_point countFrom_;
  const Clock::time_point end_;
  size_t inFlight_ = 0;
  size_t offered_ = 0;
  size_t refused_ = 0;
  size_t expired_ = 0;
  std::vector<double> latenciesMs_;
};

}  // namespace workloads
