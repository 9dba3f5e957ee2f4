#include "runtime/changes/changed_paths.hpp"

#include <linux/btrfs_tree.h>
#include <sys/stat.h>

#include <optional>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "runtime/changes/btrfs_items.hpp"
#include "runtime/os/files.hpp"

namespace space {
namespace {

using changes::btrfs_item;
using changes::take;
using changes::take_bytes;

struct link {
  uint64_t folder;
  std::string name;
};

// An extended reference, for a name that no longer fits its folder's item, is a plain one with the
// folder before it.
void add_links(btrfs_item references, std::vector<link>& links) {
  const bool are_extended = references.type == BTRFS_INODE_EXTREF_KEY;
  while (!references.data.empty()) {
    const uint64_t folder = are_extended ? take<uint64_t>(references.data) : references.offset;
    const auto reference = take<btrfs_inode_ref>(references.data);
    links.push_back({folder, std::string(take_bytes(references.data, reference.name_len))});
  }
}

struct changed_inode {
  uint64_t number;
  bool is_new;
  uint32_t link_count;
  std::vector<link> links;  // Those that lay in changed leaves, which is usually all.
};

struct inode_changes {
  std::vector<changed_inode> changed;
  std::unordered_set<uint64_t> newly_named_folders;
  std::unordered_set<uint64_t> redirected;

  /// All that a new folder holds is itself changed, unless overlayfs made it to stand for a
  /// renamed folder of the template.
  bool is_moved(const changed_inode& inode) const {
    return (inode.is_new ? redirected : newly_named_folders).contains(inode.number);
  }
};

result<inode_changes> find_changes(changes::btrfs_items& items, uint64_t after_generation) {
  inode_changes found;
  const auto note = [&](btrfs_item item) {
    if (item.type == BTRFS_INODE_ITEM_KEY) {
      const auto inode = take<btrfs_inode_item>(item.data);
      if (inode.transid <= after_generation) return;
      found.changed.push_back({item.inode, inode.generation > after_generation, inode.nlink});
    } else if (item.type == BTRFS_INODE_REF_KEY || item.type == BTRFS_INODE_EXTREF_KEY) {
      if (found.changed.empty() || found.changed.back().number != item.inode) return;
      add_links(item, found.changed.back().links);
    } else if (item.type == BTRFS_DIR_INDEX_KEY) {
      const auto name = take<btrfs_dir_item>(item.data);
      if (name.transid <= after_generation || name.type != BTRFS_FT_DIR) return;
      found.newly_named_folders.insert(uint64_t{name.location.objectid});
    } else if (item.type == BTRFS_XATTR_ITEM_KEY) {
      // An item may hold several attributes. A false match only costs time.
      if (item.data.find("overlay.redirect") == std::string_view::npos) return;
      found.redirected.insert(item.inode);
    }
  };
  SPACE_TRY(items.search({.first_inode = BTRFS_FIRST_FREE_OBJECTID,
                          .last_inode = BTRFS_LAST_FREE_OBJECTID,
                          .first_generation = after_generation + 1},
                         note));
  return found;
}

/// Turns inode numbers into nodes of a `changed_paths`.
class inode_locator {
 public:
  inode_locator(changes::btrfs_items& items, uint64_t upper, changed_paths& paths)
      : items_(items),
        paths_(paths),
        folders_{{upper, changed_paths::root}, {BTRFS_FIRST_FREE_OBJECTID, std::nullopt}} {}

  /// One for each of its names beneath upper/.
  result<std::vector<size_t>> nodes_of(const changed_inode& inode) {
    std::vector<size_t> nodes;
    if (const auto known = folders_.find(inode.number); known != folders_.end()) {
      if (known->second) nodes.push_back(*known->second);
      return nodes;
    }
    const bool has_all = inode.links.size() == inode.link_count;
    const std::vector<link> links = has_all ? inode.links : SPACE_TRY(links_to(inode.number));
    for (const auto& [folder, name] : links) {
      const std::optional<size_t> parent = SPACE_TRY(node_of_folder(folder));
      if (parent) nodes.push_back(paths_.child(*parent, name));
    }
    return nodes;
  }

 private:
  result<std::vector<link>> links_to(uint64_t inode) {
    std::vector<link> links;
    const auto note = [&](const btrfs_item& item) { add_links(item, links); };
    SPACE_TRY(items_.search({inode, inode, BTRFS_INODE_REF_KEY, BTRFS_INODE_EXTREF_KEY}, note));
    return links;
  }

  result<std::optional<size_t>> node_of_folder(uint64_t inode) {
    std::vector<std::pair<uint64_t, std::string>> climbed;
    std::unordered_set<uint64_t> seen;
    while (!folders_.contains(inode)) {
      if (!seen.insert(inode).second) return fail(code::INTERRUPTED, "folders moved meanwhile");
      std::vector<link> links = SPACE_TRY(links_to(inode));
      if (links.empty()) return std::nullopt;  // Deleted, but still open.
      climbed.emplace_back(inode, std::move(links.front().name));
      inode = links.front().folder;
    }
    std::optional<size_t> node = folders_[inode];
    for (const auto& [folder, name] : std::views::reverse(climbed)) {
      if (node) node = paths_.child(*node, name);
      folders_[folder] = node;
    }
    return node;
  }

  changes::btrfs_items& items_;
  changed_paths& paths_;
  std::unordered_map<uint64_t, std::optional<size_t>> folders_;  // Nothing if outside upper/.
};

}  // namespace

size_t changed_paths::child(size_t parent, const std::string& name) {
  const size_t index = nodes[parent].children.try_emplace(name, nodes.size()).first->second;
  if (index == nodes.size()) nodes.emplace_back();
  return index;
}

result<> add_changed_paths(int subvolume_fd, uint64_t after_generation, changed_paths& into) {
  struct stat upper{};
  SPACE_SYS(::fstatat(subvolume_fd, "upper", &upper, AT_SYMLINK_NOFOLLOW), "examine a snapshot");
  // An ioctl takes no O_PATH descriptor.
  const os::unique_fd subvolume = SPACE_TRY(os::open_at(subvolume_fd, ".", O_RDONLY | O_DIRECTORY));
  changes::btrfs_items items(subvolume.get());
  const inode_changes found = SPACE_TRY(find_changes(items, after_generation));
  inode_locator locator(items, upper.st_ino, into);
  for (const changed_inode& inode : found.changed) {
    for (const size_t index : SPACE_TRY(locator.nodes_of(inode))) {
      into.nodes[index].is_changed = true;
      into.nodes[index].is_moved |= index != changed_paths::root && found.is_moved(inode);
    }
  }
  return {};
}

}  // namespace space
