#include <errand/rpc/http/parser.h>

#include <utility>

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

namespace errand::detail {
namespace {

namespace http = boost::beast::http;

// Browsers send the cookies of every other server on the same host name.
constexpr uint32_t kMaxHeadBytes = 16 << 10;

template <bool kIsRequest>
class BeastParser final : public HttpParser {
 public:
  explicit BeastParser(uint64_t maxBodyBytes) {
    parser_.header_limit(kMaxHeadBytes);
    parser_.body_limit(maxBodyBytes);
  }

  Status feed(std::string_view bytes) override {
    if (message.complete || failed_) return {};
    unparsed_ += bytes;
    size_t used = 0;
    for (boost::beast::error_code problem; used < unparsed_.size() && !parser_.is_done();) {
      used += parser_.put(boost::asio::buffer(unparsed_.data() + used, unparsed_.size() - used), problem);
      if (problem == http::error::need_more) break;
      if (problem) return fail(problem.message());
    }
    unparsed_.erase(0, used);
    // Beast sets no limit on the head of a chunk.
    if (!parser_.is_done() && unparsed_.size() > kMaxHeadBytes) return fail("a line is too long");
    if (parser_.is_header_done()) takeParts(parser_.get());
    message.complete = parser_.is_done();
    return {};
  }

 private:
  Error fail(const std::string& problem) {
    failed_ = true;
    return {ErrorCode::Protocol, "bad HTTP: " + problem};
  }

  void takeParts(http::message<kIsRequest, http::string_body>& parsed) {
    if constexpr (kIsRequest) {
      const auto text = [](auto view) { return std::string(view.data(), view.size()); };
      message.method = text(parsed.method_string());
      message.target = text(parsed.target());
      message.host = text(parsed[http::field::host]);
    } else {
      message.status = parsed.result_int();
      message.body += parsed.body();
      parsed.body().clear();
    }
  }

  http::parser<kIsRequest, http::string_body> parser_;
  std::string unparsed_;
  bool failed_ = false;
};

}  // namespace

std::unique_ptr<HttpParser> HttpParser::ofRequest() { return std::make_unique<BeastParser<true>>(0); }

std::unique_ptr<HttpParser> HttpParser::ofResponse(uint64_t maxBodyBytes) {
  return std::make_unique<BeastParser<false>>(maxBodyBytes);
}

}  // namespace errand::detail
