// The client library's copies, with a progress bar and a line for each file that is left out.
#pragma once

#include "runtime/cli/values.hpp"
#include "runtime/client/copy.hpp"

namespace space::cli {

enum class copy_direction { in, out };

result<> copy_with_progress(client& node, const std::string& session, copy_direction direction,
                            const copy_paths& paths, copy_options options, copy_mode mode);

/// Returns the id of a session that has all its files, or leaves no session.
result<std::string> create_with_files(client& node, pb::CreateSession request,
                                      const std::vector<copy_paths>& copies);

}  // namespace space::cli
