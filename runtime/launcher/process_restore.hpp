#pragma once

#include "runtime/launcher/host.hpp"

namespace space::launcher {

/// Readies the volume of a stopped sandbox for the processes that `snapshot` saved from it.
result<> match_volume_to(const host& here, const std::string& id, const std::string& snapshot);

/// Runs saved processes in a sandbox that has its cgroups and its volume. After a failure, stop it.
result<> restore_processes(const host& here, const std::string& id,
                           const pb::StartSandbox& request);

}  // namespace space::launcher
