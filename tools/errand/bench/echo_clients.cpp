#include "bench/echo_clients.h"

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
  pattern.stamp(asBytes(request.initData(sizeBytes_)));
  return request.send();
}

Status EchoClient::check(const Result<Reply<Echo::EchoResults>>& reply, Pattern pattern) const {
  if (!reply) return reply.error();
  try {
    const auto data = reply->getData();
    if (data.size() == sizeBytes_ && pattern.matches(asBytes(data))) return {};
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

double roundTripMicros(EchoClient& client, Duration time, size_t batch) {
  LatencyMeter meter(time, batch);
  while (meter.another()) client.call().value();
  return meter.percentileMicros(50);
}

PendingCall<Sink::SinkResults> SinkClient::send(MutableBytes source, Coverage coverage) {
  const Pattern pattern{++seed_, coverage == Coverage::Whole};
  pattern.stamp(source);
  auto request = sink_.sinkRequest();
  request.setSeed(pattern.seed);
  request.setWhole(pattern.whole);
  request.setData(request.attach(Bytes(source)));
  return request.send();
}

void SinkClient::call(MutableBytes source, Coverage coverage) {
  if (send(source, coverage).wait()->getSizeBytes() != source.size())
    throw Exception(ErrorCode::Failed, "the sink received a payload of another size");
}

double SinkClient::gigabytesPerSecond(MutableBytes source, Duration time) {
  RateMeter meter(time);
  while (meter.another()) call(source);
  return meter.perSecond() * static_cast<double>(source.size()) / 1e9;
}

double SinkClient::checkedGigabytesPerSecond(MutableBytes source, Duration time) {
  call(source, Coverage::Whole);
  const double figure = gigabytesPerSecond(source, time);
  call(source, Coverage::Whole);
  return figure;
}

std::string describeConnection(const AnyRef& ref) {
  const auto connection = ref.connection();
  if (!connection) throw Exception(ErrorCode::Disconnected, "the peer closed the connection");
  const std::string reason = connection->reason.empty() ? "" : " (" + connection->reason + ")";
  return connection->peer + " over " + connection->transport + reason;
}

}  // namespace errand::cli
