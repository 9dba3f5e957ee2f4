// btrfs subvolumes and their quotas. These need root, and block.
#pragma once

#include <string>

#include "runtime/os/fd.hpp"

namespace space::storage {

/// Simple quotas where the kernel has them (6.7 on), else full qgroups. Done once per filesystem.
result<> enable_quotas(int filesystem);

/// Returns its top folder.
result<os::unique_fd> create_subvolume(int parent, const std::string& name);

/// Succeeds if it is already gone. The space comes back after the next commit.
result<> delete_subvolume(int parent, const std::string& name);

result<> limit_subvolume(int subvolume, uint64_t bytes);
result<> seal_subvolume(int subvolume);

}  // namespace space::storage
