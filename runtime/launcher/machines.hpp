// The life of a VMM, as root. Like a native sandbox, it is found again by its cgroup.
#pragma once

#include "messages/launcher.pb.h"
#include "runtime/launcher/host.hpp"

namespace space::launcher {

/// Its output goes to `console`. After a failure, stop it.
result<> start_machine(const host& here, const std::string& id, const pb::StartMachine& request,
                       int console);

/// Waits for the VMM to listen there. Fails with SANDBOX_LOST if it does not run.
result<os::unique_fd> connect_to_machine(const host& here, const std::string& id,
                                         pb::MachineSocket which);

result<pb::MachineShape> read_machine_shape(const host& here, const std::string& id);
result<> save_machine_memory(const host& here, const std::string& id);

}  // namespace space::launcher
