// Where two snapshots may differ, from btrfs's own records.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "messages/result.hpp"

namespace space {

/// A tree of names. It may name what has not changed, but misses nothing that has.
struct changed_paths {
  struct node {
    std::map<std::string, size_t> children;  // Indexes into `nodes`.
    /// Otherwise it only leads to a change. A changed folder may have lost entries.
    bool is_changed = false;
    /// A folder that came from another path. What it brought along is not named.
    bool is_moved = false;
  };
  static constexpr size_t root = 0;

  /// The index of that child, which is added if it is new.
  size_t child(size_t parent, const std::string& name);

  /// Flat, so that no depth can overflow the stack.
  std::vector<node> nodes = std::vector<node>(1);
};

/// Adds what changed beneath upper/ of a subvolume after a generation, at a cost in proportion to
/// the change. Complete only if it is read-only. Needs the host's CAP_SYS_ADMIN. Blocks.
result<> add_changed_paths(int subvolume_fd, uint64_t after_generation, changed_paths& into);

}  // namespace space
