#pragma once

#include <errand/rpc/http/parser.h>
#include <errand/transport/environment.h>

#include <functional>
#include <string>

namespace errand::detail {

/// A stream that carries one HTTP message in each direction.
class HttpStream final : ByteStream::Handler {
 public:
  /// Hears, from the loop, of each read, of the end of the writing, and of failures. After bad HTTP an answer
  /// can still be sent. It may destroy this.
  using Callback = std::function<void(const Status&)>;

  HttpStream(std::unique_ptr<ByteStream> stream, std::unique_ptr<HttpParser> parser, Callback callback)
      : stream_(std::move(stream)), parser_(std::move(parser)), callback_(std::move(callback)) {}

  Status start() { return stream_->start(*this); }
  HttpMessage& received() { return parser_->message; }
  /// Once.
  void send(std::string bytes);
  bool sent() const { return !output_.empty() && written_ == output_.size(); }

 private:
  void onReadable() override;
  void onWritable() override;
  void end(const Status& failure);
  /// From a copy, since the callback may destroy this.
  void report(const Status& status) const { Callback{callback_}(status); }

  std::unique_ptr<ByteStream> stream_;
  const std::unique_ptr<HttpParser> parser_;
  const Callback callback_;
  std::string output_;
  size_t written_ = 0;
};

}  // namespace errand::detail
