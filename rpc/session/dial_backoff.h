#pragma once

#include <errand/protocols/base/backoff.h>
#include <errand/transport/loop.h>

#include <map>

namespace errand::detail {

/// When each address that could not be reached may be dialled again.
class DialBackoff {
 public:
  struct Record {
    /// Zero or less if it may be dialled now.
    Duration wait{};
    /// Why the last dial failed.
    Status cause;
  };

  explicit DialBackoff(Loop& loop) : loop_(loop) {}

  void onConnected(const std::string& key) { entries_.erase(key); }

  void onFailed(const std::string& key, const Error& cause) {
    const Options& options = loop_.options();
    const TimePoint now = loop_.now();
    const auto forgiven = [&](const Entry& entry) {
      return after(entry.until, options.maxReconnectDelay) < now;
    };
    if (entries_.size() >= options.maxConnections) entries_.erase(entries_.begin());
    Entry& entry = entries_[key];
    entry.failures = forgiven(entry) ? 1 : entry.failures + 1;
    entry.cause = cause;
    entry.until = after(now, backoffAfter(entry.failures, options.reconnectDelay, options.maxReconnectDelay,
                                          loop_.environment()));
  }

  Record recordOf(const std::string& key) const {
    const auto found = entries_.find(key);
    return found == entries_.end() ? Record()
                                   : Record{found->second.until - loop_.now(), found->second.cause};
  }

 private:
  struct Entry {
    uint32_t failures = 0;
    TimePoint until;
    Status cause;
  };

  Loop& loop_;
  std::map<std::string, Entry> entries_;
};

}  // namespace errand::detail
