#pragma once

#include <string>
#include <vector>

namespace space {

/// The output of a git command that only reads, run in `folder`, where it may find a hostile
/// repository. Empty if git is missing, fails or takes too long. Blocks.
std::string ask_git(const std::string& folder, const std::vector<std::string>& arguments);

}  // namespace space
