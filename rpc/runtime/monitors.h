#pragma once

#include <errand/rpc/method.h>
#include <errand/rpc/ref.h>

#include <optional>

namespace errand::detail {

/// What interceptors see of a monitor.
inline constexpr MethodInfo kMonitorMethod{0, 0, "actor", "monitor", false, kForever};

/// What the failure of a monitor says of its actor, if anything.
inline std::optional<ActorEnd::Kind> endingOf(const Error& error) {
  switch (error.code()) {
    case ErrorCode::Stale:
    case ErrorCode::NotFound:
      return ActorEnd::Kind::Stopped;
    case ErrorCode::Failed:
      return error.delivery() == Delivery::Delivered ? ActorEnd::Kind::Crashed : ActorEnd::Kind::NodeLost;
    case ErrorCode::Disconnected:
    case ErrorCode::Protocol:
      return ActorEnd::Kind::NodeLost;
    default:
      return std::nullopt;
  }
}

/// An interceptor's refusal must not read as the end of the actor.
[[gnu::cold, gnu::noinline]] inline Error asMonitorRefusal(const Error& error) {
  return endingOf(error) ? Error(ErrorCode::PermissionDenied, error.message()) : error;
}

}  // namespace errand::detail
