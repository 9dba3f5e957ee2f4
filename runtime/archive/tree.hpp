// Reaching and walking a tree of files through descriptors, at any depth.
//
// A tree path is relative to the tree's root, has no ".", ".." or empty part, and is "" for the
// root itself.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/os/files.hpp"

namespace space::archive {

constexpr size_t max_path_bytes = 16 << 10;

/// What happens to a symbolic link on the way to a folder, as openat2's flags.
enum class links : uint64_t {
  refuse = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
  stay_in_root = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS,  // As if the tree's root were "/".
  follow = RESOLVE_NO_MAGICLINKS,  // For a process whose own root confines it.
};

/// Leaves room for the slash that tar puts after a folder.
result<> check_path_length(std::string_view path);

/// The tree path for a name in an archive. A leading "/" is dropped, and ".." is an error.
result<std::string> tree_path(std::string_view name);

/// The tree path that `path` spells from the folder `start`, where ".." undoes the part before it.
std::string normal_path(std::string_view path, std::string_view start = "");

std::string join(std::string_view folder, std::string_view name);
std::string parent_of(std::string_view path);

/// The last part, or "." for the root.
std::string name_of(std::string_view path);

/// What is at `name`, if anything. A link is not followed.
result<std::optional<struct stat>> status_of(int folder, const std::string& name);
result<std::string> link_target(int folder, const std::string& name);

/// Whether a folder could not be opened because something else, or nothing, is at its path.
bool is_no_folder(const error& cause);

/// Opens the folders of one tree and keeps the last, since neighbours come one after another.
class folder_cursor {
 public:
  folder_cursor(int root, links policy) : root_(root), policy_(policy) {}

  /// An O_PATH descriptor, valid until the next call.
  result<int> open(const std::string& path);

  /// Call when a path may have come to mean another folder.
  void forget() { current_.reset(); }

 private:
  int root_;
  links policy_;
  std::string path_;
  os::unique_fd current_;
};

struct tree_entry {
  int parent;  // Valid during the call.
  std::string name;
  std::string path;
  struct stat status;
};

/// What is at `path`, if anything. Its `parent` is valid until the cursor moves.
result<std::optional<tree_entry>> find_entry(folder_cursor& folders, const std::string& path);

enum class step { enter, skip };
using visitor = std::function<result<step>(const tree_entry&)>;
using leaver = std::function<result<>(const tree_entry&)>;

/// Visits `top` and all beneath it in byte order, a folder before its contents, and follows no
/// link. `leave` is called after the contents of an entered folder. What vanishes meanwhile is
/// passed over. An error names its path, after `shown_root`.
result<> walk(int root, const std::string& top, std::string_view shown_root, const visitor& visit,
              const leaver& leave = {});

/// Removes `top` and all beneath it, but for what `keep` picks and the folders that hold those.
result<> remove_tree(int root, const std::string& top,
                     const std::function<bool(const tree_entry&)>& keep = {});

}  // namespace space::archive
