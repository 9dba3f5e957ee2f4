#include "runtime/archive/whiteouts.hpp"

namespace space::archive {
namespace {

constexpr std::string_view prefix = ".wh.";
constexpr std::string_view opaque_marker = ".wh..wh..opq";

/// By the folder's inode, since links give one entry many paths.
result<std::string> key_of(int parent, const std::string& name) {
  struct stat status{};
  SPACE_SYS(::fstat(parent, &status), "examine its folder");
  return concat(status.st_ino, '/', name);
}

}  // namespace

bool whiteouts::is_marker(const std::string& path) {
  return path.starts_with(prefix) || path.find("/.wh.") != std::string::npos;
}

std::string whiteouts::marker_for(const std::string& path) {
  return join(parent_of(path), concat(prefix, name_of(path)));
}

result<> whiteouts::spare(int parent, const std::string& name) {
  spared_.insert(SPACE_TRY(key_of(parent, name)));
  return {};
}

result<> whiteouts::apply(const std::string& marker_path) {
  const std::string folder_path = parent_of(marker_path);
  if (is_marker(folder_path)) return {};  // AUFS left its own bookkeeping in old images.

  std::string victim;  // Empty is all that the folder holds.
  if (const std::string marker = name_of(marker_path); marker != opaque_marker) {
    victim = marker.substr(prefix.size());
    if (victim.empty() || victim == "." || victim == "..") {
      return fail(code::INVALID, "a whiteout that names no file");
    }
  }

  // Where a link has replaced a folder, the whiteouts of its old contents must not follow it.
  folder_cursor folders(root_, links::refuse);
  const result<int> folder = folders.open(folder_path);
  if (!folder) return is_no_folder(folder.error()) ? result<>() : failure(folder.error());
  return remove_tree(*folder, victim, [this](const tree_entry& entry) {
    const auto key = key_of(entry.parent, entry.name);
    return key && spared_.contains(*key);
  });
}

}  // namespace space::archive
