#pragma once

#include "runtime/launcher/sandbox_mounts.hpp"

namespace space::launcher {

/// What a sandbox's first process does between clone and the exec of space-guest.
struct guest_start {
  std::vector<planned_mount> mounts;
  std::vector<os::unique_fd> doors_to_work;
  std::vector<os::unique_fd> doors_to_guest;
  const os::confinement& confinement;

  /// Returns only if it fails.
  result<std::string> run(os::unique_fd overlay) const;
};

}  // namespace space::launcher
