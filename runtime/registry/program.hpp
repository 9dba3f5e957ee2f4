// Runs the user's own container tools.
#pragma once

#include <string>
#include <vector>

#include "runtime/os/fd.hpp"

namespace space::registry {

/// In place of a descriptor: /dev/null.
constexpr int nowhere = -1;

struct standard_fds {
  int input = nowhere;
  int output = nowhere;
  int errors = STDERR_FILENO;
};

/// Blocks, and yields the status as a shell would give it. NOT_FOUND if PATH has no such program.
result<int> run_program(std::vector<std::string> words, const standard_fds& fds);

}  // namespace space::registry
