// The launcher's own small root filesystem. Every sandbox starts as a copy of its mount namespace,
// so it holds only what sandboxes are made from: nothing of the host, and few mounts to copy.
#pragma once

#include <string>

#include "runtime/launcher/cgroups.hpp"
#include "runtime/storage/pool.hpp"

namespace space::launcher::staging {

constexpr const char* pool = "/pool";
constexpr const char* devices = "/skeleton/dev";
constexpr const char* jail_devices = "/skeleton/jail";
constexpr const char* system = "/skeleton/sys";
// Runtimes and numeric libraries size their thread pools and pick instructions from it.
constexpr const char* cpu_topology = "devices/system/cpu";  // Within `system`.
constexpr const char* empty_file = "/skeleton/empty";
constexpr const char* empty_folder = "/skeleton/nothing";

// Free mount points.
constexpr const char* layers = "/layers";
constexpr const char* new_root = "/sandbox";

/// Holds the work/ID cgroups of one of the tree's views.
std::string cgroups_of(const cgroup_tree::view& view);

struct own_devices {
  os::unique_fd mount;  // Detached, and read-only.
  os::unique_fd guest;  // Its file, through a mount that is not.
};

/// Like `devices`, with another guest.
result<own_devices> make_devices(std::string_view guest_program);

/// Moves the caller into a new mount namespace with that root.
result<> enter(const storage::pool& files, const cgroup_tree& cgroups,
               const std::string& guest_binary);

}  // namespace space::launcher::staging
