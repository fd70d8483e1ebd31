// The method of tools/peers/harness.h, for loops and for chains of callbacks alike. A meter is asked for
// `another()` before each step, and warms up for a fifth of its time before it starts to measure.
#pragma once

#include <errand/transport/base/types.h>

#include <sys/types.h>

#include <string_view>
#include <vector>

namespace errand::cli {

using Clock = std::chrono::steady_clock;

inline constexpr size_t kSmallBytes = 64;
inline constexpr size_t kBulkBytes = 4 << 20;
inline constexpr size_t kCallsInFlight = 128;
/// Figures that are compared are measured in turn, this many times.
inline constexpr int kRounds = 5;

/// Times round trips that are made one after another.
class LatencyMeter {
 public:
  /// A sample is the mean of `batch` round trips, so that the clock's own cost stays out of short ones.
  explicit LatencyMeter(Duration time, size_t batch = 1);

  /// False once the time is up and there is a sample. Do not ask again after that.
  bool another() { return --leftInBatch_ > 0 || endBatch(); }
  double percentileMicros(size_t percent);

 private:
  bool endBatch();

  Duration time_;
  size_t batch_;
  size_t leftInBatch_ = 1;
  bool warm_ = false;
  TimePoint phaseEnd_;
  TimePoint batchStart_;
  std::vector<Duration> samples_;
};

/// Counts steps, of which any constant number may be in flight.
class RateMeter {
 public:
  /// Reads the clock once in `batch` steps.
  explicit RateMeter(Duration time, size_t batch = 1);

  /// False once the time is up, and from then on.
  bool another() { return --leftInBatch_ > 0 || endBatch(); }
  double perSecond() const;

 private:
  bool endBatch();

  Duration time_;
  size_t batch_;
  size_t leftInBatch_;
  bool warm_ = false;
  TimePoint phaseStart_;
  Duration elapsed_{};
  uint64_t steps_ = 0;
};

double median(std::vector<double> values);

/// A size from /proc/PID/status, such as "VmRSS".
double statusBytes(pid_t process, std::string_view field);

/// Prints `NAME FIGURE VALUE`.
void printFigure(std::string_view name, std::string_view figure, double value, int decimals = 3);

}  // namespace errand::cli
