// Walks two trees side by side, but only where they may differ.
#pragma once

#include "runtime/archive/tree.hpp"
#include "runtime/changes/changed_paths.hpp"

namespace space::changes {

struct tree {
  std::string mounted_at;  // If it has no path, reading it may change the working directory.
  os::unique_fd root;
};

struct comparison {
  tree before;
  tree after;
  const changed_paths& hints;
};

/// What one side has at a path, if anything.
using version = std::optional<archive::tree_entry>;

inline bool is_folder(const version& entry) { return entry && S_ISDIR(entry->status.st_mode); }

/// At least one of the versions exists.
using pair_visitor = std::function<result<archive::step>(
    const std::string& path, const version& before, const version& after)>;

/// Visits the tree path `top`, which one side must have, and whatever may differ beneath it: in
/// byte order, a folder before its contents, following no link. An error names its path.
result<> walk(const comparison& sides, const std::string& top, const pair_visitor& visit);

}  // namespace space::changes
