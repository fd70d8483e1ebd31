#include <errand/rpc/http/exchange.h>

#include <errand/transport/loop.h>

namespace errand::detail {
namespace {

constexpr uint64_t kMaxResponseBytes = 64 << 20;

}  // namespace

HttpExchange::HttpExchange(Scheduler& node, const Address& server, const Address& via,
                           std::shared_ptr<Tls> tls, std::string request)
    : node_(&node),
      server_(server),
      tls_(std::move(tls)),
      request_(std::move(request)),
      startedAt_(node.loop().now()) {
  dial_ = node.loop().environment().dial(via, [this](Result<std::unique_ptr<ByteStream>> stream) {
    onProgress(stream ? adopt(*std::move(stream)) : stream.status());
  });
}

Status HttpExchange::adopt(std::unique_ptr<ByteStream> stream) {
  localAddress_ = stream->localAddress();
  if (tls_) {
    auto secured = tls_->dial(node_->loop(), std::move(stream), server_);
    if (!secured) return secured.error();
    stream = *std::move(secured);
  }
  stream_.emplace(std::move(stream), HttpParser::ofResponse(kMaxResponseBytes),
                  [this](const Status& status) { onProgress(status); });
  Status started = stream_->start();
  if (started) stream_->send(std::move(request_));
  return started;
}

Pending<std::string> HttpExchange::nextLine(Duration timeout) {
  const auto wanted = wanted_ = makeOperation<ValueOperation<std::string>>(node_.get());
  node_->current().adopt(*wanted);
  timeout_ = timeout;
  node_->loop().startTimer(*this, timeout);
  onProgress({});
  return Pending<std::string>(*wanted);
}

void HttpExchange::onProgress(const Status& status) {
  if (status_) status_ = status;
  if (!wanted_ || wanted_->done()) return;
  if (stream_) {
    HttpMessage& response = stream_->received();
    const size_t end = response.body.find('\n', searched_);
    searched_ = response.body.size();
    if (end != std::string::npos || (response.complete && searched_ > 0)) {
      wanted_->succeed(response.body.substr(0, end));
      response.body.erase(0, end == std::string::npos ? end : end + 1);
      searched_ = 0;
    } else if (response.complete) {
      wanted_->finish(Error(ErrorCode::Disconnected, "the response has ended"));
    }
  }
  if (!status_) wanted_->finish(status_);
  if (wanted_->done()) stop();
}

void HttpExchange::run() {
  Loop& loop = node_->loop();
  const TimePoint resolvedAt = dial_->resolvedAt();
  const Duration left =
      resolvedAt == kNever
          ? std::min<Duration>(timeout_, loop.options().connectTimeout - (loop.now() - startedAt_))
          : timeout_ - (loop.now() - resolvedAt);
  if (left > Duration(0) && !wanted_->done()) return loop.startTimer(*this, left);
  wanted_->finish(Error(ErrorCode::DeadlineExceeded, stream_ ? "no answer" : dial_->describe()));
}

}  // namespace errand::detail
