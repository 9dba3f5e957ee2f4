#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "runtime/archive/tree.hpp"

namespace space {

/// Picks out the files of one folder on the host that should not reach a sandbox by accident.
class secret_finder {
 public:
  explicit secret_finder(std::string root_path) : root_path_(std::move(root_path)) {}

  /// What `file` is, such as "a private key", if it is a secret and git does not track it.
  std::optional<std::string_view> untracked_secret(const archive::tree_entry& file, int fd);

 private:
  bool is_tracked(const archive::tree_entry& file);

  std::string root_path_;
  std::map<std::string, std::set<std::string>> tracked_by_folder_;
};

}  // namespace space
