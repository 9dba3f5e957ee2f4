#pragma once

#include "runtime/launcher/host.hpp"

namespace space::launcher {

/// Answers pb::LauncherRequest packets, one at a time, until the socket closes. spaced opens as
/// many lanes as it has requests under way, so a slow one holds up no other.
result<> serve_lane(const host& here, int socket);

}  // namespace space::launcher
