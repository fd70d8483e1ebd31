#include <errand/rpc/observe/exposition.h>

#include <errand/transport/base/text.h>

#include <charconv>

namespace errand::detail {
namespace {

// Unlike printf, this ignores the host's locale.
std::string inSeconds(std::chrono::duration<double> time) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), time.count(), std::chars_format::general).ptr};
}

}  // namespace

Exposition::Labels Exposition::Labels::with(std::string_view name, std::string_view value) const {
  Labels more = *this;
  more.text_.append(text_.empty() ? "" : ",").append(name).append("=\"");
  for (const char c : printable(value)) {
    if (c == '\\' || c == '"') more.text_ += '\\';
    more.text_ += c;
  }
  more.text_ += '"';
  return more;
}

std::string& Exposition::metric(std::string_view name, std::string_view help, bool histogram) {
  if (const auto found = metrics_.find(name); found != metrics_.end()) return found->second;
  const std::string_view type = histogram ? "histogram" : name.ends_with("_total") ? "counter" : "gauge";
  return metrics_[std::string(name)] =
             concat("# HELP errand_", name, " ", help, "\n# TYPE errand_", name, " ", type, "\n");
}

void Exposition::write(std::string& to, std::string_view name, std::string_view suffix, const Labels& labels,
                       std::string_view value) {
  to.append("errand_").append(name).append(suffix);
  if (!labels.text_.empty()) to.append("{").append(labels.text_).append("}");
  to.append(" ").append(value).append("\n");
}

void Exposition::add(std::string_view name, std::string_view help, const Labels& labels, uint64_t value) {
  write(metric(name, help), name, "", labels, std::to_string(value));
}

void Exposition::add(std::string_view name, std::string_view help, const Labels& labels, Duration value) {
  write(metric(name, help), name, "", labels, inSeconds(value));
}

void Exposition::add(std::string_view name, std::string_view help, const Labels& labels,
                     const Histogram& value) {
  if (value.buckets.empty()) return;
  std::string& to = metric(name, help, true);
  uint64_t count = 0;
  for (const auto& [upTo, here] : value.buckets) {
    count += here;
    if (upTo != kForever)
      write(to, name, "_bucket", labels.with("le", inSeconds(upTo)), std::to_string(count));
  }
  write(to, name, "_bucket", labels.with("le", "+Inf"), std::to_string(count));
  write(to, name, "_sum", labels, inSeconds(value.sum));
  write(to, name, "_count", labels, std::to_string(count));
}

std::string Exposition::text() const {
  std::string text;
  for (const auto& [name, lines] : metrics_) text += lines;
  return text;
}

}  // namespace errand::detail
