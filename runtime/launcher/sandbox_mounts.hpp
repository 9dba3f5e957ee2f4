// A sandbox's filesystem.
#pragma once

#include <string>
#include <vector>

#include "messages/launcher.pb.h"
#include "runtime/launcher/cgroups.hpp"
#include "runtime/os/confinement.hpp"

namespace space::launcher {

struct planned_mount {
  enum class kind : uint8_t {
    filesystem,     // `source` is its type
    bind,           // `source` is in the staging root, which is read-only
    seal_in_place,  // makes the target itself read-only
    text,           // shows `source` as the file's contents, if it is a plain file
  };
  kind what;
  std::string target;  // Relative to the sandbox's root.
  std::string source;
  std::vector<std::string> options;
};

/// What goes on top of the overlay, in order.
std::vector<planned_mount> plan_mounts(const std::string& id, const std::string& machine_id,
                                       const cgroup_tree& cgroups);

/// Each single mount that a sandbox has from the staging root.
std::vector<planned_mount> plan_borrowed_mounts(const std::string& id, const cgroup_tree& cgroups);

/// In the launcher: the detached overlay, whose files appear with the ids of `user_namespace`.
result<os::unique_fd> make_overlay(const std::string& id, const pb::StartSandbox& request,
                                   int user_namespace, uid_t first_host_id);

/// In the launcher: a detached, read-only tree with the two sides of a snapshot as old/ and new/.
result<os::unique_fd> make_comparison(const std::string& snapshot, const pb::ReadFiles& request,
                                      int user_namespace, uid_t first_host_id);

/// In the sandbox: applies the plan, and makes the overlay the root.
result<> enter_root(int overlay, const std::vector<planned_mount>& plan);

/// In the launcher: makes `overlay` the root of a running sandbox, and of its processes.
result<> replace_root(int guest_pidfd, int overlay, const std::string& machine_id,
                      uid_t first_host_id);
result<> replace_machine_id(int guest_pidfd, const std::string& machine_id, uid_t first_host_id);

/// In a child that handles hostile files: leaves it only `root`, and `socket` as descriptor 0.
result<> confine_to(os::unique_fd root, int socket, const os::confinement& plan);

}  // namespace space::launcher
