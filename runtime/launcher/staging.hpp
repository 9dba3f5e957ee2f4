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
constexpr const char* empty_file = "/skeleton/empty";
constexpr const char* empty_folder = "/skeleton/nothing";

// Free mount points.
constexpr const char* layers = "/layers";
constexpr const char* new_root = "/sandbox";

/// Holds the work/ID cgroups of one of the tree's views.
std::string cgroups_of(const cgroup_tree::view& view);

/// Moves the caller into a new mount namespace with that root.
result<> enter(const storage::pool& files, const cgroup_tree& cgroups,
               const std::string& guest_binary);

}  // namespace space::launcher::staging
