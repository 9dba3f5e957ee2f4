// Mounts as descriptors: made detached, then attached to a target that was opened first.
#pragma once

#include <sys/mount.h>

#include <functional>
#include <string>
#include <vector>

#include "runtime/os/fd.hpp"

namespace space::os {

/// `options` are "key=value" or "flag"; `attributes` are MOUNT_ATTR_* bits.
result<unique_fd> new_mount(const char* type, const std::vector<std::string>& options,
                            unsigned attributes);

/// A detached copy of what is at `path`, with the mounts beneath it.
result<unique_fd> clone_mount(int folder, const std::string& path);

/// These reach the mounts beneath it too.
result<> make_read_only(int mount);
result<> map_ids(int mount, int user_namespace);

/// Refuses a `path` with a link in it, or one that leaves `root`.
result<> attach_mount(int mount, int root, const std::string& path);

/// Makes `mount`, which is attached, the root, and lets go of all else.
result<> pivot_into(int mount);

/// Calls `work` in another mount namespace, given by its descriptor or a pidfd. For a process
/// with one thread.
result<> among_mounts_of(int other, const std::function<result<>()>& work);

}  // namespace space::os
