#include "runtime/changes/contents.hpp"

#include <algorithm>

#include "runtime/archive/stream.hpp"

namespace space::changes {
namespace {

result<os::unique_fd> open_file(const archive::tree_entry& entry) {
  return os::open_at(entry.parent, entry.name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
}

/// Where data next starts, or `size` if only a hole is left.
off_t skip_hole(int fd, off_t offset, off_t size) {
  const off_t data = ::lseek(fd, offset, SEEK_DATA);
  if (data >= 0) return data;
  return errno == ENXIO ? size : offset;
}

result<std::string> read_at(int fd, off_t offset, size_t count) {
  std::string block(count, '\0');
  const size_t taken = SPACE_SYS(::pread(fd, block.data(), count, offset), "read");
  if (taken != count) return fail(code::INTERNAL, "is shorter than its size");
  return block;
}

}  // namespace

result<std::string> contents_of(const archive::tree_entry& entry) {
  if (S_ISLNK(entry.status.st_mode)) return archive::link_target(entry.parent, entry.name);
  return read_at(SPACE_TRY(open_file(entry)).get(), 0, entry.status.st_size);
}

result<bool> have_same_contents(const archive::tree_entry& one, const archive::tree_entry& other) {
  if (!has_contents(one)) return true;
  const off_t size = one.status.st_size;
  if (size != other.status.st_size) return false;
  if (S_ISLNK(one.status.st_mode)) {
    return SPACE_TRY(contents_of(one)) == SPACE_TRY(contents_of(other));
  }
  const os::unique_fd first = SPACE_TRY(open_file(one));
  const os::unique_fd second = SPACE_TRY(open_file(other));
  for (off_t offset = 0; offset < size;) {
    offset = std::min(skip_hole(first.get(), offset, size), skip_hole(second.get(), offset, size));
    const off_t count = std::min<off_t>(size - offset, archive::block_bytes);
    const std::string block = SPACE_TRY(read_at(first.get(), offset, count));
    if (block != SPACE_TRY(read_at(second.get(), offset, count))) return false;
    offset += count;
  }
  return true;
}

}  // namespace space::changes
