// All that SPACE asks of libgit2.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "messages/result.hpp"

struct git_index;

namespace space::changes {

/// The name that git gives these contents, in hexadecimal.
result<std::string> blob_id(std::string_view contents);

/// What follows a file's header in a patch: text hunks, which start with "@@", or a binary patch.
result<std::string> patch_body(std::string_view before, std::string_view after);

/// The paths in a repository's index.
class tracked_files {
 public:
  /// `index_path` is known to be a regular file. One that cannot be parsed tracks nothing.
  explicit tracked_files(const std::string& index_path);

  /// Whether it has that file, or any file beneath that folder.
  bool has(const std::string& path, bool is_folder) const;

 private:
  std::shared_ptr<git_index> index_;
};

}  // namespace space::changes
