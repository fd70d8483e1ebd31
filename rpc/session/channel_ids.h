#pragma once

#include <errand/rpc/message/wire.h>
#include <errand/rpc/session/native_channel.h>

#include <optional>
#include <vector>

namespace errand::detail {

/// The numbers of a session's channels. The peer allows `maxActorsPerConnection` of them. When they run out,
/// idle channels give theirs up, and the others wait for one.
class ChannelIds final : Job {
 public:
  explicit ChannelIds(Session& session) : session_(session) {}

  /// If this gives none, the channel hears `onBound` when its turn comes.
  std::optional<uint32_t> bind(NativeChannel& channel);
  /// A promise does not wait.
  std::optional<uint32_t> bindPromise(wire::CallName parent, Bytes path);
  /// Only once all its calls are answered.
  void unbind(NativeChannel& channel);
  void onMaybeIdle(NativeChannel& channel) {
    if (isUnlikely(!waiting_.empty())) unbindIfIdle(channel);
  }

 private:
  std::optional<uint32_t> take();
  void announce(NativeChannel& channel, uint32_t id);
  [[gnu::noinline]] void unbindIfIdle(NativeChannel& channel);
  void run() override;

  Session& session_;
  List<NativeChannel, ChannelIds> bound_;  // Those that may give up their numbers, the longest bound first.
  List<NativeChannel, ChannelIds> waiting_;
  std::vector<uint32_t> vacant_;
  uint32_t used_ = 0;
};

}  // namespace errand::detail
