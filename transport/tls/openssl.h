// Ownership and errors for OpenSSL's C interface.
#pragma once

#include <errand/transport/base/text.h>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <memory>

namespace errand::detail {

template <auto Free>
struct FreeWith {
  void operator()(auto* object) const { Free(object); }
};

template <class T, auto Free>
using SslOwned = std::unique_ptr<T, FreeWith<Free>>;

/// Empties the thread's error queue as it goes, so that the host's own use of OpenSSL finds nothing of ours.
struct ErrorQueueScope : Immovable {
  ~ErrorQueueScope() { ERR_clear_error(); }
};

/// OpenSSL's words for its latest error. They come from a fixed table, so they quote no input.
inline std::string_view openSslReason() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  return reason != nullptr ? reason : "OpenSSL gave no reason";
}

inline Error openSslError(std::string_view action) {
  return {ErrorCode::Failed, concat(action, ": ", openSslReason())};
}

inline std::string hexOf(std::span<const unsigned char> bytes) {
  std::string text;
  for (const unsigned char byte : bytes) {
    text += "0123456789abcdef"[byte >> 4];
    text += "0123456789abcdef"[byte & 15];
  }
  return text;
}

}  // namespace errand::detail
