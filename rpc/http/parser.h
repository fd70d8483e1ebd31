#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/types.h>

#include <memory>
#include <string>
#include <string_view>

namespace errand::detail {

/// What has arrived of a request or a response.
struct HttpMessage {
  std::string method;
  std::string target;
  std::string host;
  unsigned status = 0;
  /// Without the chunked encoding. Its reader may take from it at any time.
  std::string body;
  bool complete = false;
};

/// Reads one HTTP/1 message. Boost.Beast does the work, and only parser.cpp sees it.
class HttpParser : Immovable {
 public:
  /// A request may have no body.
  static std::unique_ptr<HttpParser> ofRequest();
  static std::unique_ptr<HttpParser> ofResponse(uint64_t maxBodyBytes);
  virtual ~HttpParser() = default;

  /// What follows a complete message, or an error, is dropped.
  virtual Status feed(std::string_view bytes) = 0;

  HttpMessage message;
};

}  // namespace errand::detail
