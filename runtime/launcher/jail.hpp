// The roots that a VMM, or a tool that prepares its disks, is shut into.
#pragma once

#include <sys/resource.h>

#include <vector>

#include "runtime/launcher/host.hpp"

namespace space::launcher {

/// What a jail has, beyond its program.
class jail_contents {
 public:
  /// A file or folder of the caller's present mount namespace.
  result<> add(const std::string& path, const std::string& target, bool is_writable = false);

  result<> attach_in(int root) const;

 private:
  struct entry {
    os::unique_fd mount;
    std::string target;
  };
  std::vector<entry> entries_;
};

struct jailed_command {
  std::vector<std::string> argv;
  uid_t user;
  std::vector<os::unique_fd> cgroup_doors;
  int console = -1;  // For its output.
  rlim_t max_file_bytes = RLIM_INFINITY;
  const char* input = nullptr;  // A file of the jail, to be open as descriptor 3.
};

/// Starts a program of the host's /usr as PID 1 of new namespaces, with no network and no
/// capability.
result<> start_in_jail(const host& here, const jailed_command& command, jail_contents contents);

/// The same for Firecracker, by way of its own jailer. `argv` are Firecracker's arguments.
result<> start_under_jailer(const host& here, const jailed_command& command,
                            const jail_contents& contents);

}  // namespace space::launcher
