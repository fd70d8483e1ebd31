// The steps by which docs/security.md replaces a cluster key or an authority.
#pragma once

#include <array>

#include "authority.h"

namespace errand::test {

/// One node's credentials: at first, trusting both, showing the new, and trusting only the new.
using Steps = std::array<Credentials, 4>;

struct Rotation {
  Steps listener;
  Steps dialler;
};

inline Rotation keyRotation() {
  const std::string old = freshClusterKey(), fresh = freshClusterKey();
  const Steps steps = {{{.clusterKey = old},
                        {.clusterKey = old + " " + fresh},
                        {.clusterKey = fresh + " " + old},
                        {.clusterKey = fresh}}};
  return {steps, steps};
}

inline Rotation authorityRotation() {
  const Authority old("old"), root("new"), fresh("intermediate", &root);
  const auto stepsOf = [&](const std::string& name) {
    const std::string names = "IP:127.0.0.1,IP:::1,DNS:localhost,DNS:server";
    const Credentials before = old.issue({.commonName = "old " + name, .names = names});
    const Credentials after = fresh.issue({.commonName = "new " + name, .names = names});
    Steps steps = {before, before, after, after};
    steps[1].authorities = steps[2].authorities = old.rootPem() + root.rootPem();
    return steps;
  };
  return {stepsOf("listener"), stepsOf("dialler")};
}

inline std::array<Rotation, 2> bothRotations() { return {keyRotation(), authorityRotation()}; }

/// Takes each step on both sides, and calls `between` after each change.
template <class Side, class Between>
void rotate(const Rotation& rotation, Side& listener, Side& dialler, bool listenerFirst, Between between) {
  for (size_t step = 1; step < rotation.listener.size(); ++step) {
    for (const bool listens : {listenerFirst, !listenerFirst}) {
      (listens ? listener : dialler)
          .setCredentials((listens ? rotation.listener : rotation.dialler)[step])
          .value();
      between();
    }
  }
}

}  // namespace errand::test
