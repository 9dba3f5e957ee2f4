// Freezes all of a node's sandboxes whenever it has no lease, whatever has become of spaced.
#pragma once

#include "runtime/launcher/cgroups.hpp"

namespace space::launcher {

/// The clock of leases. It runs on while the host sleeps.
inline int64_t boot_time_ms() {
  timespec now{};
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

/// Each packet on `renewals` is the lease's new end by that clock, in decimal. Returns, with the
/// sandboxes frozen, when the socket closes.
result<> keep_fence(const cgroup_tree& cgroups, int renewals);

}  // namespace space::launcher
