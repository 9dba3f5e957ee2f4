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
/// Zero if it has none.
result<uint64_t> limit_of(int subvolume);
result<> seal_subvolume(int subvolume);

/// Flushes the source's data and commits, so the copy is durable when this returns.
result<> snapshot_subvolume(int source, int parent, const std::string& name, bool read_only);

/// The transaction in which it was made.
result<uint64_t> birth_generation(int subvolume);

/// Of its last committed change.
result<uint64_t> last_generation(int subvolume);

/// Brings btrfs's records up to date, without flushing file data.
result<> commit(int filesystem);

struct quota_use {
  uint64_t bytes = 0;  // As of the last commit.
  /// Simple quotas charge a subvolume for what it wrote until the last snapshot of that has gone.
  bool includes_snapshots = false;
};
result<quota_use> quota_use_of(int subvolume);

}  // namespace space::storage
