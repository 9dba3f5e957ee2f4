// What spaced does as a process: its state folder, its user and its socket.
#pragma once

#include <sys/types.h>

#include <string>

#include "runtime/os/fd.hpp"

namespace space {

/// Drops the descriptors, signal settings and umask that we were started with.
result<> start_clean();

struct state_folder {
  /// Creates it if need be. Refuses one that another spaced uses, or that others could write.
  static result<state_folder> open(const std::string& path);

  /// A folder in it for root alone. Returns its path.
  result<std::string> private_folder() const;

  /// Appears under its name only once it listens. Anyone may connect: spaced checks who did.
  result<os::unique_fd> listen() const;

  std::string socket_path() const { return path + "/space.sock"; }

  std::string path;
  os::unique_fd folder;
  os::unique_fd lock;
};

/// For good. The id has no account, so no other program runs as it.
result<> drop_root(uid_t id);

/// Tells systemd, if it started us.
void announce_readiness();

/// A figure of /proc/meminfo, in bytes.
uint64_t host_memory(std::string_view key);

}  // namespace space
