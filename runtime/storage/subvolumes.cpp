#include "runtime/storage/subvolumes.hpp"

#include <btrfsutil.h>
#include <linux/btrfs.h>
#include <linux/btrfs_tree.h>
#include <linux/fs.h>
#include <sys/ioctl.h>

#include <array>

#include "runtime/os/files.hpp"

namespace space::storage {
namespace {

constexpr uint64_t enable_simple_quota = 4;  // Newer than Debian 12's headers, as is the next.
constexpr uint64_t simple_mode_flag = 1 << 3;

template <class... Parts>
result<> check(btrfs_util_error outcome, const Parts&... action) {
  if (outcome == BTRFS_UTIL_OK) return {};
  return os::fail_errno(action...);
}

result<uint64_t> id_of(int subvolume) {
  uint64_t id = 0;
  SPACE_TRY(check(::btrfs_util_subvolume_id_fd(subvolume, &id), "identify a subvolume"));
  return id;
}

result<struct btrfs_util_subvolume_info> info_of(int subvolume) {
  struct btrfs_util_subvolume_info info{};
  SPACE_TRY(check(::btrfs_util_subvolume_info_fd(subvolume, 0, &info), "inspect a subvolume"));
  return info;
}

template <class Item>
result<Item> quota_item(int filesystem, uint32_t type, uint64_t offset) {
  btrfs_ioctl_search_args search{.key = {.tree_id = BTRFS_QUOTA_TREE_OBJECTID,
                                         .min_offset = offset,
                                         .max_offset = offset,
                                         .max_transid = UINT64_MAX,
                                         .min_type = type,
                                         .max_type = type,
                                         .nr_items = 1}};
  SPACE_SYS(::ioctl(filesystem, BTRFS_IOC_TREE_SEARCH, &search), "read the disk quota");
  Item item{};
  if (search.key.nr_items == 1)
    std::memcpy(&item, search.buf + sizeof(btrfs_ioctl_search_header), sizeof item);
  return item;
}

}  // namespace

result<> enable_quotas(int filesystem) {
  for (const uint64_t command : {enable_simple_quota, uint64_t{BTRFS_QUOTA_CTL_ENABLE}}) {
    btrfs_ioctl_quota_ctl_args request{.cmd = command};
    if (::ioctl(filesystem, BTRFS_IOC_QUOTA_CTL, &request) == 0) return {};
    if (errno != EINVAL) break;
  }
  return os::fail_errno("enable disk quotas");
}

result<os::unique_fd> create_subvolume(int parent, const std::string& name) {
  SPACE_TRY(check(::btrfs_util_create_subvolume_fd(parent, name.c_str(), 0, nullptr, nullptr),
                  "create subvolume ", name));
  return os::open_at(parent, name, O_RDONLY | O_DIRECTORY);
}

result<> delete_subvolume(int parent, const std::string& name) {
  const btrfs_util_error outcome = ::btrfs_util_delete_subvolume_fd(parent, name.c_str(), 0);
  if (outcome != BTRFS_UTIL_OK && errno == ENOENT) return {};
  return check(outcome, "delete ", name);
}

result<> limit_subvolume(int subvolume, uint64_t bytes) {
  btrfs_ioctl_qgroup_limit_args request{
      .lim = {.flags = BTRFS_QGROUP_LIMIT_MAX_RFER, .max_rfer = bytes}};
  SPACE_SYS(::ioctl(subvolume, BTRFS_IOC_QGROUP_LIMIT, &request), "set the disk limit");
  return {};
}

result<> seal_subvolume(int subvolume) {
  return check(::btrfs_util_set_subvolume_read_only_fd(subvolume, true),
               "make a subvolume read-only");
}

result<> snapshot_subvolume(int source, int parent, const std::string& name, bool read_only) {
  const int flags = read_only ? BTRFS_UTIL_CREATE_SNAPSHOT_READ_ONLY : 0;
  return check(
      ::btrfs_util_create_snapshot_fd2(source, parent, name.c_str(), flags, nullptr, nullptr),
      "snapshot the files");
}

result<uint64_t> birth_generation(int subvolume) { return SPACE_TRY(info_of(subvolume)).otransid; }
result<uint64_t> last_generation(int subvolume) { return SPACE_TRY(info_of(subvolume)).generation; }

// Setting the label commits in the caller's own thread. START_SYNC only wakes the kernel's, which
// misses that while it finishes an earlier commit, and then sleeps for 30 s.
result<> commit(int filesystem) {
  std::array<char, BTRFS_LABEL_SIZE> label{};
  SPACE_SYS(::ioctl(filesystem, FS_IOC_GETFSLABEL, label.data()), "commit the pool");
  SPACE_SYS(::ioctl(filesystem, FS_IOC_SETFSLABEL, label.data()), "commit the pool");
  return {};
}

result<uint64_t> limit_of(int subvolume) {
  const uint64_t id = SPACE_TRY(id_of(subvolume));
  return SPACE_TRY(quota_item<btrfs_qgroup_limit_item>(subvolume, BTRFS_QGROUP_LIMIT_KEY, id))
      .max_rfer;
}

result<quota_use> quota_use_of(int subvolume) {
  const uint64_t id = SPACE_TRY(id_of(subvolume));
  const auto status =
      SPACE_TRY(quota_item<btrfs_qgroup_status_item>(subvolume, BTRFS_QGROUP_STATUS_KEY, 0));
  const auto use =
      SPACE_TRY(quota_item<btrfs_qgroup_info_item>(subvolume, BTRFS_QGROUP_INFO_KEY, id));
  return quota_use{use.rfer, (status.flags & simple_mode_flag) != 0};
}

}  // namespace space::storage
