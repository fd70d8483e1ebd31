#include "bench/workloads.h"

namespace errand::cli {

Status EchoClient::call(Coverage coverage) {
  const Pattern pattern{++seed_, coverage == Coverage::Whole};
  return check(send(pattern).wait(), pattern);
}

void EchoClient::endChain() {
  if (--chains_ > 0) return;
  if (!status_) return finished_->fail(status_.error());
  finished_->fulfil();
}

PendingCall<Echo::EchoResults> EchoClient::send(Pattern pattern) {
  auto request = echo_.echoRequest();
  auto data = request.initData(sizeBytes_);
  pattern.stamp({reinterpret_cast<std::byte*>(data.begin()), data.size()});
  return request.send();
}

Status EchoClient::check(const Result<Reply<Echo::EchoResults>>& reply, Pattern pattern) const {
  if (!reply) return reply.error();
  try {
    const auto data = reply->getData();
    if (data.size() == sizeBytes_ && pattern.matches(std::as_bytes(std::span(data.begin(), data.size()))))
      return {};
  } catch (const kj::Exception&) {
    return Error(ErrorCode::Protocol, "the echo is malformed", Delivery::Delivered);
  }
  return Error(ErrorCode::Failed, "the echo differs from what was sent", Delivery::Delivered);
}

double callsPerSecond(EchoClient& client, size_t inFlight, Duration time) {
  RateMeter meter(time, inFlight);
  client.repeat(meter, inFlight).wait().value();
  return meter.perSecond();
}

double gigabytesPerSecond(const Ref<Sink>& sink, MutableBytes source, Duration time) {
  uint64_t seed = 0;
  const auto call = [&](Coverage coverage) {
    const Pattern pattern{++seed, coverage == Coverage::Whole};
    pattern.stamp(source);
    auto request = sink.sinkRequest();
    request.setSeed(pattern.seed);
    request.setWhole(pattern.whole);
    request.setData(request.attach(Bytes(source)));
    if (request.send().wait()->getSizeBytes() != source.size())
      throw Exception(ErrorCode::Failed, "the sink received a payload of another size");
  };
  call(Coverage::Whole);
  RateMeter meter(time);
  while (meter.another()) call(Coverage::Sampled);
  call(Coverage::Whole);
  return meter.perSecond() * static_cast<double>(source.size()) / 1e9;
}

std::string describeConnection(const AnyRef& ref) {
  const auto connection = ref.connection();
  if (!connection) throw Exception(ErrorCode::Disconnected, "the peer closed the connection");
  const std::string reason = connection->reason.empty() ? "" : " (" + connection->reason + ")";
  return connection->peer + " over " + connection->transport + reason;
}

}  // namespace errand::cli
