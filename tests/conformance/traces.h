#pragma once

#include "rig.h"

namespace errand::test {

inline constexpr std::string_view kTraceId = "0123456789abcdef00000000000000aa";
inline constexpr std::string_view kParent = "00-0123456789abcdef00000000000000aa-00000000000000b7-01";

inline Task<> callOnward(Ref<Probe> to) { (void)co_await to.scriptRequest().send(); }

}  // namespace errand::test
