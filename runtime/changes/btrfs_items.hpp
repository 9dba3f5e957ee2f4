// Reads the items of a btrfs tree.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <string_view>
#include <vector>

#include "messages/result.hpp"

namespace space::changes {

struct btrfs_item {
  uint64_t inode;
  uint32_t type;
  uint64_t offset;
  std::string_view data;  // Valid during the visit.
};

/// From (first_inode, first_type) to (last_inode, last_type), so the inodes between give all types.
struct item_range {
  uint64_t first_inode;
  uint64_t last_inode;
  uint8_t first_type = 0;
  uint8_t last_type = UINT8_MAX;
  /// Leaves that were last written earlier are passed over unread. The others give all their items.
  uint64_t first_generation = 0;
};

class btrfs_items {
 public:
  /// Of the subvolume's own tree, unless another of its filesystem is named.
  explicit btrfs_items(int subvolume, uint64_t tree = 0);

  /// Visits the items in the order of their keys. `visit` must not search too.
  result<> search(const item_range& range, const std::function<void(const btrfs_item&)>& visit);

 private:
  int subvolume_;
  uint64_t tree_;
  std::vector<uint64_t> buffer_;
};

/// Removes that many bytes from the front of `data`, or all that it has.
inline std::string_view take_bytes(std::string_view& data, size_t count) {
  const std::string_view taken = data.substr(0, count);
  data.remove_prefix(taken.size());
  return taken;
}

/// The same for one of the kernel's records, which lie unaligned.
template <class Record>
Record take(std::string_view& data) {
  Record record{};
  const std::string_view taken = take_bytes(data, sizeof record);
  std::memcpy(&record, taken.data(), taken.size());
  return record;
}

}  // namespace space::changes
