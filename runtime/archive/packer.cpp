#include "runtime/archive/packer.hpp"

#include <sys/sendfile.h>

#include <algorithm>
#include <vector>

#include "runtime/archive/extents.hpp"
#include "runtime/archive/whiteouts.hpp"
#include "runtime/archive/xattrs.hpp"
#include "runtime/os/text.hpp"

namespace space::archive {

bool packer::can_pack(const struct stat& status) {
  const mode_t mode = status.st_mode;
  return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISFIFO(mode);
}

result<> packer::add(const tree_entry& entry) {
  SPACE_TRY(check_path_length(entry.path));
  if (S_ISREG(entry.status.st_mode)) return add_file(entry);
  if (S_ISDIR(entry.status.st_mode)) return add_folder(entry);
  if (can_pack(entry.status)) return add_special(entry);
  if (options_.on_skipped) {
    options_.on_skipped(concat("left out ", printable(join(options_.shown_root, entry.path)),
                               ": a ", S_ISSOCK(entry.status.st_mode) ? "socket" : "device"));
  }
  return {};
}

result<> packer::add_whiteout(const std::string& path) {
  const header marker{.path = whiteouts::marker_for(path)};
  SPACE_TRY(check_path_length(marker.path));
  return out_.add(marker);
}

result<> packer::add_contents(const std::string& path, int fd, const struct stat& status) {
  header described = describe(path, status, entry_kind::file);
  if (described.kind == entry_kind::hard_link) return out_.add(described);
  described.size = status.st_size;
  if (options_.keep_identity) described.xattrs = SPACE_TRY(read_xattrs(fd));
  const std::vector<extent> extents = find_extents(fd, status);
  SPACE_TRY(out_.add(described, extents));
  if (extents.empty()) return add_data(fd, {0, described.size});
  for (const extent& part : extents) SPACE_TRY(add_data(fd, part));
  return {};
}

result<> packer::add_unsized(const std::string& path, int fd, const struct stat& status) {
  constexpr size_t max_unsized_bytes = 16 << 20;
  const std::string contents = SPACE_TRY(os::read_all(fd, max_unsized_bytes));
  header described = describe(path, status, entry_kind::file);
  described.size = contents.size();
  SPACE_TRY(out_.add(described));
  return out_.write(0, contents);
}

result<> packer::finish() { return out_.finish(); }

// A later name of a file becomes a hard link to the first.
header packer::describe(const std::string& path, const struct stat& status, entry_kind kind) {
  header described{.path = path, .kind = kind, .mode = status.st_mode & ALLPERMS};
  described.modified = status.st_mtim;
  if (options_.keep_identity) described.owner = {status.st_uid, status.st_gid};
  if (kind == entry_kind::folder || status.st_nlink < 2) return described;
  const auto [first, is_first] = first_names_.try_emplace({status.st_dev, status.st_ino}, path);
  if (!is_first) {
    described.kind = entry_kind::hard_link;
    described.target = first->second;
  }
  return described;
}

result<> packer::add_file(const tree_entry& entry) {
  const os::unique_fd file(
      ::openat(entry.parent, entry.name.c_str(), read_flags | O_NOFOLLOW | O_CLOEXEC));
  if (!file && errno == ENOENT) return {};
  if (!file) return os::fail_errno("open");
  struct stat status{};
  SPACE_SYS(::fstat(file.get(), &status), "examine");
  if (!S_ISREG(status.st_mode)) return fail(code::INVALID, "was replaced while it was read");
  if (options_.leave_out && options_.leave_out(entry, file.get())) return {};
  return add_contents(entry.path, file.get(), status);
}

result<> packer::add_folder(const tree_entry& entry) {
  header described = describe(entry.path, entry.status, entry_kind::folder);
  if (options_.keep_identity) {
    const os::unique_fd folder =
        SPACE_TRY(os::open_at(entry.parent, entry.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
    described.xattrs = SPACE_TRY(read_xattrs(folder.get()));
  }
  return out_.add(described);
}

result<> packer::add_special(const tree_entry& entry) {
  const bool is_link = S_ISLNK(entry.status.st_mode);
  header described =
      describe(entry.path, entry.status, is_link ? entry_kind::symlink : entry_kind::fifo);
  if (described.kind == entry_kind::symlink) {
    described.target = SPACE_TRY(link_target(entry.parent, entry.name));
  }
  return out_.add(described);
}

result<> packer::add_data(int fd, extent part) {
  while (part.size > 0) {
    const size_t count = SPACE_TRY(add_some(fd, part));
    if (count == 0) return fail(code::INVALID, "shrank while it was read");
    part = {part.offset + count, part.size - count};
  }
  return {};
}

result<size_t> packer::add_some(int fd, extent part) {
  auto offset = static_cast<off_t>(part.offset);
  if (options_.output_pipe >= 0 && part.size >= block_bytes) {
    result<size_t> sent = out_.write_by(part.offset, [&]() -> result<size_t> {
      return SPACE_SYS(::sendfile(options_.output_pipe, fd, &offset, part.size), "read");
    });
    if (sent || sent.error().system_error != EINVAL) return sent;  // Not every filesystem can.
  }
  const size_t wanted = std::min<uint64_t>(part.size, buffer_.size());
  const size_t count = SPACE_SYS(::pread(fd, buffer_.data(), wanted, offset), "read");
  SPACE_TRY(out_.write(part.offset, buffer_.view().substr(0, count)));
  return count;
}

}  // namespace space::archive
