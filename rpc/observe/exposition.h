#pragma once

#include <errand/rpc/statistics.h>

namespace errand::detail {

/// Writes Prometheus's text format. Samples may come in any order, and are grouped by their metric.
class Exposition {
 public:
  /// Labels, escaped and joined.
  class Labels {
   public:
    [[nodiscard]] Labels with(std::string_view name, std::string_view value) const;

   private:
    friend class Exposition;
    std::string text_;
  };

  /// `name` gets the prefix "errand_". It is a counter if it ends in "_total", and otherwise a gauge.
  void add(std::string_view name, std::string_view help, const Labels& labels, uint64_t value);
  void add(std::string_view name, std::string_view help, const Labels& labels, Duration value);
  /// One with no buckets is left out.
  void add(std::string_view name, std::string_view help, const Labels& labels, const Histogram& value);

  std::string text() const;

 private:
  std::string& metric(std::string_view name, std::string_view help, bool histogram = false);
  static void write(std::string& to, std::string_view name, std::string_view suffix, const Labels& labels,
                    std::string_view value);

  std::map<std::string, std::string, std::less<>> metrics_;
};

}  // namespace errand::detail
