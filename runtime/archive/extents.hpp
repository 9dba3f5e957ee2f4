#pragma once

#include <sys/stat.h>

#include <vector>

#include "runtime/archive/writer.hpp"

namespace space::archive {

/// Where a file's data is, or nothing if it has no holes.
std::vector<extent> find_extents(int fd, const struct stat& status);

/// The same, but one extent for a file without holes.
std::vector<extent> data_extents(int fd, const struct stat& status);

}  // namespace space::archive
