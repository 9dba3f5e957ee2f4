// One file's part of a patch, as `git diff --binary` writes it.
#pragma once

#include "runtime/archive/stream.hpp"
#include "runtime/changes/comparison.hpp"
#include "runtime/os/units.hpp"

namespace space::changes {

/// Both versions and their patch are in memory at once.
constexpr uint64_t max_patched_file_bytes = 100 * mebibyte;

/// Each version is a regular file, a symbolic link or nothing.
struct file_change {
  std::string path;  // As the patch gives it.
  version before;
  version after;
};

/// An error if the patch would have to hold a file that is too large.
result<> check_file_size(const file_change& change);

/// Writes nothing if git would see no difference.
result<> write_file_patch(const file_change& change, const archive::sink& output);

}  // namespace space::changes
