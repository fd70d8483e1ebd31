// Stands in for this folder in a build without OpenSSL.
#include <errand/transport/tls/tls.h>

namespace errand::detail {

Result<std::shared_ptr<Tls>> Tls::load(const Credentials&) {
  return Error(ErrorCode::Unimplemented,
               "TLS credentials were given, but this build has no TLS; configure it with -DERRAND_TLS=ON");
}

Result<std::shared_ptr<Tls>> Tls::loadForClient(const Credentials& credentials) { return load(credentials); }

}  // namespace errand::detail
