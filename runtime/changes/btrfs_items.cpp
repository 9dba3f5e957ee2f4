#include "runtime/changes/btrfs_items.hpp"

#include <linux/btrfs.h>
#include <sys/ioctl.h>

#include <bit>

#include "runtime/os/fd.hpp"

namespace space::changes {
namespace {

static_assert(std::endian::native == std::endian::little, "items come as they are on disk");

/// The size of the largest leaf, so any item fits.
constexpr size_t result_bytes = 64 << 10;

/// Starts the range just after `last`. False if that was its end.
bool continue_after(const btrfs_ioctl_search_header& last, btrfs_ioctl_search_key& key) {
  key.min_objectid = last.objectid;
  key.min_type = last.type;
  key.min_offset = last.offset + 1;
  if (key.min_offset != 0) return true;
  key.min_type = static_cast<uint8_t>(last.type + 1);
  return key.min_type != 0 || key.min_objectid++ < key.max_objectid;
}

}  // namespace

btrfs_items::btrfs_items(int subvolume, uint64_t tree)
    : subvolume_(subvolume),
      tree_(tree),
      buffer_((sizeof(btrfs_ioctl_search_args_v2) + result_bytes) / sizeof(uint64_t)) {}

result<> btrfs_items::search(const item_range& range,
                             const std::function<void(const btrfs_item&)>& visit) {
  auto* request = reinterpret_cast<btrfs_ioctl_search_args_v2*>(buffer_.data());
  request->key = {.tree_id = tree_,
                  .min_objectid = range.first_inode,
                  .max_objectid = range.last_inode,
                  .max_offset = UINT64_MAX,
                  .min_transid = range.first_generation,
                  .max_transid = UINT64_MAX,
                  .min_type = range.first_type,
                  .max_type = range.last_type};
  btrfs_ioctl_search_header header{};
  do {
    request->key.nr_items = UINT32_MAX;
    request->buf_size = result_bytes;
    SPACE_SYS(::ioctl(subvolume_, BTRFS_IOC_TREE_SEARCH_V2, request), "search the pool");
    std::string_view found(reinterpret_cast<const char*>(request->buf), result_bytes);
    for (uint32_t index = 0; index < request->key.nr_items; ++index) {
      header = take<btrfs_ioctl_search_header>(found);
      visit({header.objectid, header.type, header.offset, take_bytes(found, header.len)});
    }
  } while (request->key.nr_items > 0 && continue_after(header, request->key));
  return {};
}

}  // namespace space::changes
