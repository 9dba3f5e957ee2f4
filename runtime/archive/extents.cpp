#include "runtime/archive/extents.hpp"

#include <unistd.h>

#include <algorithm>

namespace space::archive {

std::vector<extent> find_extents(int fd, const struct stat& status) {
  // Keeps the map of holes within what a reader accepts. Later holes travel as zeros.
  constexpr size_t max_extents = 100'000;
  std::vector<extent> found;
  if (status.st_blocks * S_BLKSIZE >= status.st_size) return found;
  for (off_t end = 0; end < status.st_size;) {
    const off_t start = ::lseek(fd, end, SEEK_DATA);
    if (start < 0 && errno != ENXIO) return {};
    if (start < 0 || start >= status.st_size) break;
    end = found.size() < max_extents ? ::lseek(fd, start, SEEK_HOLE) : status.st_size;
    if (end <= start) return {};
    end = std::min(end, status.st_size);
    found.push_back({static_cast<uint64_t>(start), static_cast<uint64_t>(end - start)});
  }
  if (found.empty()) found.push_back({static_cast<uint64_t>(status.st_size), 0});
  return found;
}

std::vector<extent> data_extents(int fd, const struct stat& status) {
  std::vector<extent> found = find_extents(fd, status);
  if (found.empty()) found.push_back({0, static_cast<uint64_t>(status.st_size)});
  return found;
}

}  // namespace space::archive
