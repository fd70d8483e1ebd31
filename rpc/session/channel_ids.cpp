#include <errand/rpc/session/channel_ids.h>

#include <errand/rpc/session/session.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

std::optional<uint32_t> ChannelIds::take() {
  if (vacant_.empty() && used_ < session_.connection().peer().maxActors) return used_++;
  // While any channel waits, none that is bound is idle.
  for (uint32_t tried = 0; vacant_.empty() && waiting_.empty() && !bound_.empty() && tried < used_; ++tried) {
    NativeChannel& channel = *bound_.popFront();
    bound_.pushBack(channel);
    if (channel.isIdle()) unbind(channel);
  }
  if (vacant_.empty()) return std::nullopt;
  const uint32_t id = vacant_.back();
  vacant_.pop_back();
  return id;
}

void ChannelIds::announce(NativeChannel& channel, uint32_t id) {
  bound_.pushBack(channel);
  const Target& target = channel.target();
  session_.notify(wire::kBind, bytesOf(wire::ActorName{id, target.actor, target.token}),
                  textBytes(target.name));
}

std::optional<uint32_t> ChannelIds::bind(NativeChannel& channel) {
  if (channel.Listed<ChannelIds>::linked()) return std::nullopt;
  const auto id = waiting_.empty() ? take() : std::nullopt;
  if (id) {
    announce(channel, *id);
  } else {
    waiting_.pushBack(channel);
  }
  return id;
}

std::optional<uint32_t> ChannelIds::bindPromise(wire::CallName parent, Bytes path) {
  const auto id = waiting_.empty() ? take() : std::nullopt;
  if (id) session_.notify(wire::kBindPromise, bytesOf(wire::PromiseName{*id, parent}), path);
  return id;
}

void ChannelIds::unbind(NativeChannel& channel) {
  channel.onUnbound();
  session_.notify(wire::kUnbind, bytesOf(wire::CallName{channel.id(), 0}));
  vacant_.push_back(channel.id());
  if (!waiting_.empty()) session_.node().loop().post(*this);
}

void ChannelIds::unbindIfIdle(NativeChannel& channel) {
  if (channel.session() == &session_ && channel.Listed<ChannelIds>::linked() && channel.isIdle())
    unbind(channel);
}

void ChannelIds::run() {
  while (!vacant_.empty() && !waiting_.empty()) {
    const Rc<NativeChannel> channel(waiting_.popFront());
    if (channel->queuedCalls() == 0) continue;
    const uint32_t id = *take();
    announce(*channel, id);
    channel->onBound(id);
  }
}

}  // namespace errand::detail
