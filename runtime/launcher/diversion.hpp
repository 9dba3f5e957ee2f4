#pragma once

#include "runtime/os/confinement.hpp"

namespace space::launcher {

/// The route and the nftables rule that divert a sandbox's connections, and its seccomp program.
os::confinement plan_confinement();

}  // namespace space::launcher
