// Other programs, started the cheapest way there is: posix_spawn, with no search of PATH.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "messages/result.hpp"

namespace space::bench {

/// The program's path, then its arguments.
using program = std::vector<std::string>;

program operator+(program first, const program& rest);

/// Writes blocks as large as cat's.
program dd(const char* source, uint64_t bytes);

/// Replaces a file with random bytes, and leaves them unflushed.
program write_random(const std::string& path, uint64_t bytes);

/// Stdin is /dev/null, as is stdout unless `output_fd` is given. Stderr is ours unless `errors_fd`
/// is.
result<pid_t> spawn(const program& argv, int output_fd = -1, int errors_fd = -1);

/// Fails unless the process exits with 0.
result<> wait_for(pid_t child, const std::string& name);

result<> run(const program& argv);

/// Without the space around it.
result<std::string> output_of(const program& argv);

/// Reads the program's output from a pipe, and fails unless there is exactly that much.
result<> run_and_drain(const program& argv, uint64_t expected_bytes);

}  // namespace space::bench
