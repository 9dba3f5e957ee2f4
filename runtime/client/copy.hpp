// Copies files between the host and a session. docs/copying.md has the rules. Calls block.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "runtime/client/client.hpp"

namespace space {

struct copy_options {
  /// Copying out may write git hooks and git configuration.
  bool force = false;
  /// Without `force`, copying out fails if it would replace a file that was changed after this.
  std::optional<std::chrono::system_clock::time_point> unchanged_since;
  /// Copying a folder in skips the `.env` files, keys and passwords that git does not track.
  bool leave_out_secrets = true;
  /// Bytes so far. A `total` of 0 is unknown.
  std::function<void(uint64_t done, uint64_t total)> on_progress;
  /// One printable line for each file that was skipped, with the reason.
  std::function<void(const std::string& line)> on_left_out;
};

enum class copy_mode {
  like_cp,  // Into the destination if that is a folder, as `cp -r` does.
  exact,    // A folder's contents become the destination's, and missing parents are made.
};

result<> copy_in(client& node, const std::string& session, const std::string& host_path,
                 const std::string& sandbox_path, const copy_options& options, copy_mode mode);

result<> copy_out(client& node, const std::string& session, const std::string& sandbox_path,
                  const std::string& host_path, const copy_options& options, copy_mode mode);

}  // namespace space
