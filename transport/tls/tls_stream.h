#pragma once

#include <errand/transport/tls/context.h>

namespace errand::detail {

/// The kind of BIO through which OpenSSL reaches the stream below. Null if it cannot be made.
SslOwned<BIO_METHOD, BIO_meth_free> makeTransportMethod();

/// `session` has a BIO of that kind. `refusal` is all that a peer that does not speak TLS is sent.
std::unique_ptr<SecureStream> makeTlsStream(Loop& loop, std::unique_ptr<ByteStream> below,
                                            std::unique_ptr<TlsSession> session, ByteVector refusal);

}  // namespace errand::detail
