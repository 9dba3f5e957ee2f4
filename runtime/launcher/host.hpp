#pragma once

#include "runtime/launcher/cgroups.hpp"
#include "runtime/launcher/host_paths.hpp"
#include "runtime/os/confinement.hpp"
#include "runtime/storage/pool.hpp"

namespace space::launcher {

/// What the launcher sets up once, and every lane inherits.
struct host {
  uid_t first_id;
  const cgroup_tree& cgroups;
  storage::pool files;
  os::confinement confinement;
  os::unique_fd network_namespace;  // Our own, to come back to.
  os::unique_fd host_mounts;
  host_paths paths;
};

}  // namespace space::launcher
