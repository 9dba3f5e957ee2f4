#include "runtime/changes/tree_changes.hpp"

#include "runtime/changes/comparison.hpp"
#include "runtime/changes/contents.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

result<changes::tree> reopen(int folder) {
  return changes::tree{"", SPACE_TRY(os::open_at(folder, ".", O_RDONLY | O_DIRECTORY))};
}

result<bool> is_untouched(const archive::tree_entry& before, const archive::tree_entry& after) {
  const auto attributes = [](const struct stat& status) {
    const bool is_folder = S_ISDIR(status.st_mode);  // An engine touches those that it mounts in.
    return std::tuple(status.st_mode, status.st_uid, status.st_gid, is_folder ? 0 : status.st_nlink,
                      is_folder ? 0 : status.st_mtim.tv_sec);
  };
  if (attributes(before.status) != attributes(after.status)) return false;
  // Overlays show the inode of the layer that they share, and nobody can set a ctime.
  const auto identity = [](const struct stat& status) {
    return std::tuple(status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  };
  if (identity(before.status) == identity(after.status)) return true;
  return changes::have_same_contents(before, after);
}

}  // namespace

result<changed_paths> find_changed_paths(int before, int after) {
  changed_paths everything;
  everything.nodes[changed_paths::root] = {.is_changed = true, .is_moved = true};
  changed_paths found;
  const auto note = [&](const std::string& path, const changes::version& old,
                        const changes::version& now) -> result<archive::step> {
    if (old && now && SPACE_TRY(is_untouched(*old, *now))) return archive::step::enter;
    size_t parent = changed_paths::root;
    size_t node = parent;
    for (const std::string_view name : split(path, "/"))
      parent = std::exchange(node, found.child(node, std::string(name)));
    found.nodes[parent].is_changed = found.nodes[node].is_changed = true;
    return changes::is_folder(old) && changes::is_folder(now) ? archive::step::enter
                                                              : archive::step::skip;
  };
  SPACE_TRY(
      changes::walk({SPACE_TRY(reopen(before)), SPACE_TRY(reopen(after)), everything}, "", note));
  return found;
}

}  // namespace space
