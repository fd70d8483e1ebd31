#pragma once

#include <errand/rpc/client/channel.h>
#include <errand/rpc/health.h>

namespace errand::detail {

/// Hears when a channel connects, fails to, loses its connection, or learns of its peer's health. It must
/// leave every channel and call alone meanwhile.
class ChannelWatcher : public Listed<ChannelWatcher> {
 public:
  /// `status` is what failed, if that is the news.
  virtual void onChannelChanged(const Status& status) = 0;

 protected:
  ~ChannelWatcher() = default;
};

/// A channel to another process, as a balanced reference watches it, whatever its protocol.
class PeerChannel : public Channel {
 public:
  void addWatcher(ChannelWatcher& watcher) { channelWatchers_.pushBack(watcher); }
  void tellWatchers(const Status& status) {
    for (ChannelWatcher& watcher : channelWatchers_) watcher.onChannelChanged(status);
  }

  virtual bool connected() const = 0;
  virtual bool dialling() const { return false; }
  /// Only while it is connected. If the peer has yet to say, the watchers hear when it has.
  virtual std::optional<Health> askHealth() = 0;
  /// Changes whenever the peer shows a sign of life, which `ping` asks it for. Only while it is connected.
  virtual uint64_t framesHeard() const = 0;
  virtual void ping() = 0;
  /// Its connection need not be kept for later references.
  virtual void closeWhenUnused() {}

 protected:
  using Channel::Channel;

 private:
  List<ChannelWatcher> channelWatchers_;
};

}  // namespace errand::detail
