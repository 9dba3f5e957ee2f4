// The life of a native sandbox, as root. Nothing is kept in memory: a sandbox is found again by
// its cgroup, so it outlives the launcher that started it.
#pragma once

#include "messages/launcher.pb.h"
#include "runtime/launcher/host.hpp"

namespace space::launcher {

struct running_guest {
  pid_t pid;
  os::unique_fd pidfd;
  uint32_t id_range;
};

/// The first process of a sandbox: its guest, or its machine's VMM.
std::optional<running_guest> find_guest(const host& here, const std::string& id);

result<> in_network_of(const host& here, int guest_pidfd, const std::function<result<>()>& work);

/// Returns a socket to its guest. A failure leaves no process or cgroup, and no new files.
result<os::unique_fd> start_sandbox(const host& here, const std::string& id,
                                    const pb::StartSandbox& request);

/// After a failure, the sandbox is good only for being destroyed.
result<> refit_sandbox(const host& here, const std::string& id, const pb::Refit& request);

/// Gives a running sandbox another /etc/machine-id.
result<> identify_sandbox(const host& here, const std::string& id, const std::string& machine_id);

/// Fails with SANDBOX_LOST if it does not run.
result<os::unique_fd> connect_to_guest(const host& here, const std::string& id);

result<> limit_sandbox(const host& here, const std::string& id, const pb::Limits& limits,
                       bool keeps_disk_limit = false);

/// These succeed if there is nothing left to do.
result<> stop_sandbox(const host& here, const std::string& id);
result<> destroy_sandbox(const host& here, const std::string& id);

/// Every id that has files, a cgroup or both.
result<std::vector<pb::FoundSandbox>> list_sandboxes(const host& here);

}  // namespace space::launcher
