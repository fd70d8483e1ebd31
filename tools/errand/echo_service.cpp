#include "echo_service.h"

#include "pages.h"
#include "pattern.h"

namespace errand::cli {
namespace {

class Echoer final : public EchoActor {
  Task<> echo(EchoCall call) override {
    call.results().setData(call.params().getData());
    return {};
  }
};

class CheckingSink final : public SinkActor {
 public:
  explicit CheckingSink(uint64_t maxBytes) : maxBytes_(maxBytes) {}

 private:
  Task<> sink(SinkCall call) override {
    const auto params = call.params();
    IncomingBulk data = call.bulk(params.getData());
    if (data.size() > maxBytes_)
      co_return call.fail(ErrorCode::TooLarge, std::to_string(data.size()) + " B exceeds the sink's limit (" +
                                                   formatBytes(maxBytes_) + ")");
    if (data.size() > memory_.bytes().size()) memory_ = Pages(data.size());
    const MutableBytes destination = memory_.bytes().first(data.size());

    const Status read = co_await data.readInto(destination);
    if (!read) co_return call.fail(read.error());
    if (!Pattern{params.getSeed(), params.getWhole()}.matches(destination))
      co_return call.fail(ErrorCode::Failed, "the payload is not what its seed says");
    call.results().setSizeBytes(destination.size());
  }

  uint64_t maxBytes_;
  /// The actor is serial, so one call at a time uses this.
  Pages memory_;
};

}  // namespace

void publishEchoService(Node& node, uint64_t maxSinkBytes) {
  node.publish("echo", node.spawn<Echoer>());
  node.publish("sink", node.spawn<CheckingSink>(maxSinkBytes));
}

}  // namespace errand::cli
