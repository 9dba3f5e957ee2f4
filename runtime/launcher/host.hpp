#pragma once

#include "runtime/launcher/cgroups.hpp"
#include "runtime/launcher/machine_tools.hpp"
#include "runtime/launcher/seccomp.hpp"
#include "runtime/storage/pool.hpp"

namespace space::launcher {

/// What the launcher sets up once, and every lane inherits.
struct host {
  uid_t first_id;
  const cgroup_tree& cgroups;
  storage::pool files;
  seccomp_filter filter;
  os::unique_fd network_namespace;  // Our own, to come back to.
  os::unique_fd host_mounts;
  machine_tools machines;
};

}  // namespace space::launcher
