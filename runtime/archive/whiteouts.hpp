#pragma once

#include <string>
#include <unordered_set>

#include "runtime/archive/tree.hpp"

namespace space::archive {

/// The deletions of one OCI layer. They reach only what lower layers made, wherever in the layer
/// they come.
class whiteouts {
 public:
  explicit whiteouts(int root) : root_(root) {}

  static bool is_marker(const std::string& path);
  static std::string marker_for(const std::string& path);

  /// Notes that this layer has made `name`.
  result<> spare(int parent, const std::string& name);

  result<> apply(const std::string& marker_path);

 private:
  int root_;
  std::unordered_set<std::string> spared_;
};

}  // namespace space::archive
