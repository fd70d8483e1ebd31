#include "node_options.h"

namespace errand::cli {

Credentials& tlsFlags() {
  static Credentials given;
  return given;
}

Options nodeOptions(Options base) {
  const Credentials& flags = tlsFlags();
  // First as well, so that an empty or ignored variable is no error when the flags turn TLS on.
  base.tls = flags;
  Options options = base.effective().value();
  options.readEnvironment = false;
  Credentials& tls = options.tls;
  const auto prefer = [](const std::string& flag, std::string& file, std::string& text) {
    if (flag.empty()) return;
    file = flag;
    text.clear();
  };
  prefer(flags.certificateFile, tls.certificateFile, tls.certificate);
  prefer(flags.keyFile, tls.keyFile, tls.key);
  prefer(flags.authoritiesFile, tls.authoritiesFile, tls.authorities);
  prefer(flags.clusterKeyFile, tls.clusterKeyFile, tls.clusterKey);
  if (!flags.peerName.empty()) tls.peerName = flags.peerName;
  return options;
}

}  // namespace errand::cli
