#include "runtime/storage/quota_upkeep.hpp"

#include <btrfsutil.h>
#include <linux/btrfs.h>
#include <linux/btrfs_tree.h>
#include <sys/ioctl.h>

#include "runtime/changes/btrfs_items.hpp"
#include "runtime/os/fd.hpp"

namespace space::storage {
namespace {

struct quota_state {
  btrfs_qgroup_status_item status{};
  std::vector<uint64_t> empty_groups;
};

result<quota_state> read_quota_state(int filesystem) {
  quota_state found;
  const auto note = [&](changes::btrfs_item item) {
    if (item.type == BTRFS_QGROUP_STATUS_KEY) {  // It comes first.
      found.status = changes::take<btrfs_qgroup_status_item>(item.data);
      return;
    }
    // Before its first commit, a group may belong to a subvolume that is still being made.
    const auto group = changes::take<btrfs_qgroup_info_item>(item.data);
    if (group.rfer == 0 && group.excl == 0 && group.generation <= found.status.generation)
      found.empty_groups.push_back(item.offset);
  };
  SPACE_TRY(changes::btrfs_items(filesystem, BTRFS_QUOTA_TREE_OBJECTID)
                .search({0, 0, BTRFS_QGROUP_STATUS_KEY, BTRFS_QGROUP_INFO_KEY}, note));
  return found;
}

}  // namespace

// A group can go only once nothing is charged to it. Linux 6.1 then never removes it, and later
// ones do not if a snapshot outlived the subvolume. Each costs kernel memory and time to mount.
result<> keep_up_quotas(int filesystem) {
  const quota_state state = SPACE_TRY(read_quota_state(filesystem));
  for (const uint64_t id : state.empty_groups) {
    if (::btrfs_util_subvolume_info_fd(filesystem, id, nullptr) !=
        BTRFS_UTIL_ERROR_SUBVOLUME_NOT_FOUND)
      continue;
    btrfs_ioctl_qgroup_create_args removal{.create = 0, .qgroupid = id};
    ::ioctl(filesystem, BTRFS_IOC_QGROUP_CREATE, &removal);  // Or else the next time.
  }
  // Full qgroups give up counting, and so enforcing, when a very large subvolume is deleted. Simple
  // quotas never do, and refuse this, as does a rescan that is under way.
  if ((state.status.flags & BTRFS_QGROUP_STATUS_FLAG_INCONSISTENT) != 0) {
    btrfs_ioctl_quota_rescan_args rescan{};
    ::ioctl(filesystem, BTRFS_IOC_QUOTA_RESCAN, &rescan);
  }
  return {};
}

}  // namespace space::storage
