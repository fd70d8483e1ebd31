#include <errand/rpc/http/stream.h>

namespace errand::detail {

void HttpStream::send(std::string bytes) {
  output_ = std::move(bytes);
  if (stream_) stream_->wantWritable(true);
}

void HttpStream::onReadable() {
  char buffer[16 << 10];
  const iovec room{buffer, sizeof buffer};
  const Result<size_t> got = stream_->read({&room, 1});
  if (got) return report(parser_->feed({buffer, *got}));
  if (!received().complete || sent()) return end(got.status());
  // A client may close its side after the request, and still read the answer.
  if (output_.empty()) return report(stream_->needReadable(false));
  const iovec rest{output_.data() + written_, output_.size() - written_};
  // If the answer does not fit it is cut off, since the stream would stay readable and the loop spin.
  (void)stream_->write({&rest, 1});
  end(got.status());
}

void HttpStream::onWritable() {
  const iovec rest{output_.data() + written_, output_.size() - written_};
  const Result<size_t> taken = stream_->write({&rest, 1});
  if (!taken) return end(taken.status());
  written_ += *taken;
  if (!sent()) return;
  stream_->wantWritable(false);
  report({});
}

void HttpStream::end(const Status& failure) {
  // It would stay readable.
  stream_.reset();
  report(failure);
}

}  // namespace errand::detail
