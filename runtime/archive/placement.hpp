// Where a copy goes, by the rules of cp. Both directions use them.
#pragma once

#include <optional>
#include <string>

#include "runtime/archive/header.hpp"
#include "runtime/archive/tree.hpp"

namespace space::archive {

struct copy_request {
  std::string source;  // As the user wrote it. Only its last part matters.
  std::string destination;
  bool is_folder = false;
  /// A folder's contents become the destination's, and missing parents are made.
  bool is_exact = false;
  /// In a sandbox, a destination that is a link is followed, but no magic link is. On the host it
  /// is refused, since an earlier copy may have planted it.
  bool is_in_sandbox = false;
  std::optional<ownership> owner;  // Of the parents that are made.
};

struct placement {
  os::unique_fd folder;
  std::string folder_path;
  std::string name;  // Within the folder. Empty for the folder itself.
};

result<placement> place(copy_request request);

}  // namespace space::archive
