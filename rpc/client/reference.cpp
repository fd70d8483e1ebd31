#include <errand/rpc/client/reference.h>

#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/client/stream.h>

namespace errand::detail {
namespace {

class BrokenRoute final : public CallRoute {
 public:
  BrokenRoute(CallRuntime& node, Error why) : CallRoute(node), why_(std::move(why)) {}

  void submit(OutgoingCall& call) override { call.failAttempt(why_); }
  Result<Channel*> channel() override { return why_; }
  std::string where() const override { return "a broken reference"; }

 private:
  const Error why_;
};

}  // namespace

Reference::Reference(CallRoute& route, Rc<Counted> hold) : route_(&route), hold_(std::move(hold)) {}
Reference::~Reference() = default;

void Reference::dispose() {
  // A child must leave the parent's connections alone.
  if (!route_->node().inForkedChild()) delete this;
}

Rc<Reference> Reference::broken(CallRuntime& node, Error why) {
  return Rc(new Reference(*new BrokenRoute(node, std::move(why))));
}

Stream& Reference::startStream() {
  if (!stream_) stream_ = std::make_unique<Stream>(route_->node());
  return *stream_;
}

Result<Target> Reference::target() const {
  const auto channel = route_->channel();
  if (!channel) return channel.error();
  Target target = (*channel)->standIn().targetForOthers();
  if (target.isMembersName()) {
    return Error(ErrorCode::InvalidArgument,
                 "a reference by member index works only where it was made; have the actor give its self()");
  }
  return target;
}

}  // namespace errand::detail
