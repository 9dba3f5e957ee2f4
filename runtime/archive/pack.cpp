#include "runtime/archive/pack.hpp"

#include <linux/limits.h>
#include <sys/xattr.h>

#include <algorithm>
#include <map>
#include <vector>

#include "messages/bytes.hpp"
#include "runtime/archive/writer.hpp"
#include "runtime/os/text.hpp"

namespace space::archive {
namespace {

/// Keeps the map of holes within what a reader accepts. Later holes travel as zeros.
constexpr size_t max_extents = 100'000;

/// Opening must not wait for a FIFO's writer, or take a terminal.
constexpr int read_flags = O_RDONLY | O_NONBLOCK | O_NOCTTY;

/// Where a file's data is, or nothing if it has no holes.
std::vector<extent> find_extents(int fd, const struct stat& status) {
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

class packer {
 public:
  packer(const sink& output, const pack_options& options) : out_(output), options_(options) {}

  result<> add(const tree_entry& entry) {
    if (entry.path.size() >= max_path_bytes) {
      return fail(code::LIMIT, "the path is over ", max_path_bytes, " bytes");
    }
    switch (entry.status.st_mode & S_IFMT) {
      case S_IFREG:
        return add_file(entry);
      case S_IFDIR:
        return add_folder(entry);
      case S_IFLNK:
      case S_IFIFO:
        return add_special(entry);
      default:
        if (options_.on_skipped) {
          options_.on_skipped(concat("left out ", printable(join(options_.shown_root, entry.path)),
                                     ": a ", S_ISSOCK(entry.status.st_mode) ? "socket" : "device"));
        }
        return {};
    }
  }

  result<> add_contents(const std::string& path, int fd, const struct stat& status) {
    header described = describe(path, status, entry_kind::file);
    if (described.kind == entry_kind::hard_link) return out_.add(described);
    described.size = status.st_size;
    SPACE_TRY(read_xattrs(fd, described));
    const std::vector<extent> extents = find_extents(fd, status);
    SPACE_TRY(out_.add(described, extents));
    if (extents.empty()) return add_data(fd, {0, described.size});
    for (const extent& part : extents) SPACE_TRY(add_data(fd, part));
    return {};
  }

  result<> finish() { return out_.finish(); }

 private:
  /// A later name of a file becomes a hard link to the first.
  header describe(const std::string& path, const struct stat& status, entry_kind kind) {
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

  result<> add_file(const tree_entry& entry) {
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

  result<> add_folder(const tree_entry& entry) {
    header described = describe(entry.path, entry.status, entry_kind::folder);
    if (options_.keep_identity) {
      const os::unique_fd folder =
          SPACE_TRY(os::open_at(entry.parent, entry.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
      SPACE_TRY(read_xattrs(folder.get(), described));
    }
    return out_.add(described);
  }

  result<> add_special(const tree_entry& entry) {
    const bool is_link = S_ISLNK(entry.status.st_mode);
    header described =
        describe(entry.path, entry.status, is_link ? entry_kind::symlink : entry_kind::fifo);
    if (described.kind == entry_kind::symlink) {
      described.target = SPACE_TRY(link_target(entry.parent, entry.name));
    }
    return out_.add(described);
  }

  result<> add_data(int fd, extent part) {
    while (part.size > 0) {
      const size_t wanted = std::min<uint64_t>(part.size, buffer_.size());
      const size_t count =
          SPACE_SYS(::pread(fd, buffer_.data(), wanted, static_cast<off_t>(part.offset)), "read");
      if (count == 0) return fail(code::INVALID, "shrank while it was read");
      SPACE_TRY(out_.write(part.offset, buffer_.view().substr(0, count)));
      part = {part.offset + count, part.size - count};
    }
    return {};
  }

  result<> read_xattrs(int fd, header& described) {
    if (!options_.keep_identity) return {};
    const ssize_t listed = ::flistxattr(fd, buffer_.data(), XATTR_LIST_MAX);
    if (listed < 0 && errno == ENOTSUP) return {};
    if (listed < 0) return os::fail_errno("list its attributes");
    const std::string names(buffer_.data(), listed);
    for (const std::string_view part : split(names, std::string_view("\0", 1))) {
      if (!is_portable_xattr(part)) continue;
      const std::string name(part);
      const size_t size =
          SPACE_SYS(::fgetxattr(fd, name.c_str(), buffer_.data(), XATTR_SIZE_MAX), "read ", name);
      described.xattrs[name].assign(buffer_.data(), size);
    }
    return {};
  }

  writer out_;
  const pack_options& options_;
  bytes buffer_ = bytes::allocate(block_bytes);
  std::map<std::pair<dev_t, ino_t>, std::string> first_names_;
};

}  // namespace

result<os::unique_fd> open_for_packing(const std::string& path, uint64_t resolve) {
  os::unique_fd top = SPACE_TRY(os::open_at(AT_FDCWD, path, read_flags, 0, resolve));
  struct stat status{};
  SPACE_SYS(::fstat(top.get(), &status), "examine ", path);
  if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) return top;
  return fail(code::INVALID, in_quotes(path), " is neither a regular file nor a folder");
}

result<> pack(int top, const sink& output, const pack_options& options) {
  struct stat status{};
  SPACE_SYS(::fstat(top, &status), "examine ", options.shown_root);
  packer out(output, options);
  if (S_ISDIR(status.st_mode)) {
    SPACE_TRY(walk(top, "", options.shown_root, [&](const tree_entry& entry) -> result<step> {
      SPACE_TRY(out.add(entry));
      return step::enter;
    }));
  } else if (const result<> added = out.add_contents("", top, status); !added) {
    return within(added.error(), in_quotes(options.shown_root));
  }
  return out.finish();
}

}  // namespace space::archive
