#include "bench/measure.h"

#include <errand/transport/base/error.h>

#include <algorithm>
#include <cstdio>
#include <fstream>

#include "text.h"

namespace errand::cli {
namespace {

Duration warmUpFor(Duration time) { return time / 5; }

}  // namespace

LatencyMeter::LatencyMeter(Duration time, size_t batch)
    : time_(time), batch_(batch), phaseEnd_(Clock::now() + warmUpFor(time)) {}

bool LatencyMeter::endBatch() {
  const TimePoint now = Clock::now();
  if (warm_) samples_.push_back(now - batchStart_);
  if (now >= phaseEnd_) {
    if (warm_) return false;
    warm_ = true;
    phaseEnd_ = now + time_;
  }
  leftInBatch_ = batch_;
  batchStart_ = Clock::now();
  return true;
}

double LatencyMeter::percentileMicros(size_t percent) {
  const auto sample = samples_.begin() + static_cast<ptrdiff_t>(samples_.size() * percent / 100);
  std::nth_element(samples_.begin(), sample, samples_.end());
  return std::chrono::duration<double, std::micro>(*sample).count() / static_cast<double>(batch_);
}

RateMeter::RateMeter(Duration time, size_t batch)
    : time_(time), batch_(batch), leftInBatch_(batch), phaseStart_(Clock::now()) {}

bool RateMeter::endBatch() {
  if (elapsed_ < time_) {
    const TimePoint now = Clock::now();
    if (warm_) {
      steps_ += batch_;
      elapsed_ = now - phaseStart_;
    } else if (now - phaseStart_ >= warmUpFor(time_)) {
      warm_ = true;
      phaseStart_ = now;
    }
  }
  const bool more = elapsed_ < time_;
  leftInBatch_ = more ? batch_ : 1;
  return more;
}

double RateMeter::perSecond() const {
  return static_cast<double>(steps_) / std::chrono::duration<double>(elapsed_).count();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

double statusBytes(pid_t process, std::string_view field) {
  std::ifstream status(concat("/proc/", process, "/status"));
  const std::string label = concat(field, ":");
  for (std::string word; status >> word;) {
    if (double kibibytes = 0; word == label && status >> kibibytes) return kibibytes * 1024;
  }
  throw Exception(ErrorCode::Failed, "/proc does not say how much memory a process uses");
}

void printFigure(std::string_view name, std::string_view figure, double value, int decimals) {
  printf("%s %.*f\n", concat(name, " ", figure).c_str(), decimals, value);
}

}  // namespace errand::cli
