// Which files of a hostile tree git would overlook.
#pragma once

#include "runtime/changes/comparison.hpp"
#include "runtime/changes/ignore_rules.hpp"
#include "runtime/changes/libgit.hpp"

namespace space::changes {

/// Reads rules and indexes as paths lead to them, and keeps those above the last path, so ask in
/// the order of a walk. What is not a regular file of a sane size counts as missing.
class git_view {
 public:
  /// Folders above `top` have a say only if they are in one repository with it.
  git_view(const tree& files, const std::string& top);

  /// Whether a rule ignores the path, or a folder above it.
  bool ignores(const std::string& path, bool is_folder);

  /// Whether its repository's index has the file, or any file beneath the folder.
  bool tracks(const std::string& path, bool is_folder);

 private:
  struct repository {
    size_t depth;
    std::string git_folder;
    ignore_rules excluded;
    std::optional<tracked_files> index;  // Read when first needed.
  };

  struct folder {
    ignore_rules rules;
    bool is_ignored = false;
    std::shared_ptr<repository> owner;
  };

  void move_to(const std::string& path);
  void enter(const std::string& path);
  bool rules_ignore(size_t depth, bool is_folder) const;
  std::optional<std::string> find_git_folder(const std::string& path);
  version find_file(const std::string& path, uint64_t max_bytes);
  std::string text_of(const std::string& path);

  const tree& files_;
  archive::folder_cursor cursor_;
  size_t top_depth_;
  std::vector<std::string> parts_;  // Of the last path.
  std::vector<folder> folders_;     // Those that hold it, from the root down.
};

}  // namespace space::changes
