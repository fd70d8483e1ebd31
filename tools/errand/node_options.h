#pragma once

#include <errand/transport/base/options.h>

namespace errand::cli {

/// What the --tls-* flags of this run gave.
Credentials& tlsFlags();

/// The options of every node that the command makes: `base`, then the variables, then the flags. A node that
/// is given them reads no variable itself. Throws if one is bad.
Options nodeOptions(Options base = {});

}  // namespace errand::cli
