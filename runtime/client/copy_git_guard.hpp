#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/archive/tree.hpp"

namespace space {

/// Knows which writes could make git run a program on the host.
class git_guard {
 public:
  /// `staging` holds what is about to be moved into the folder at `destination`, an absolute path
  /// with no link in it. `top` is the tree path that all of that lies under.
  git_guard(int staging, std::string destination, const std::string& top);

  /// Whether this new or changed entry of the staging folder needs the user's consent.
  bool forbids(const archive::tree_entry& change);

 private:
  enum class moment { before, after };

  struct ancestor {
    size_t path_bytes;
    bool is_git;
    bool is_within_git;
    bool is_within_setting;
  };

  bool exists(const std::string& path, moment when) const;
  bool is_git_folder(const std::string& path, moment when) const;
  bool awakens_settings(const std::string& path) const;
  const ancestor& descend_to(const std::string& folder);
  bool is_setting(const std::string& path, bool is_link);
  bool is_named_by_repository(const std::string& path);

  int staging_;
  std::string destination_;
  std::string repository_folder_;
  std::optional<std::set<std::string>> named_paths_;
  std::string last_folder_;
  std::vector<ancestor> way_down_;  // From "/" to `last_folder_`.
};

}  // namespace space
