#include "runtime/storage/send_stream.hpp"

#include <btrfsutil.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
//
#include <linux/btrfs.h>
#include <linux/fs.h>

#include <array>
#include <cstdio>

#include "runtime/archive/stream.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::storage {
namespace {

enum class verb : uint16_t {
  subvolume = 1,
  snapshot,
  make_file,
  make_folder,
  make_node,
  make_fifo,
  make_socket,
  symlink,
  rename,
  link,
  unlink,
  remove_folder,
  set_xattr,
  remove_xattr,
  write,
  clone,
  truncate,
  chmod,
  chown,
  set_times,
  end
};

enum field : uint8_t {
  size_field = 4,
  mode_field,
  user_field,
  group_field,
  device_field,
  modified_field = 10,
  accessed_field,
  xattr_name_field = 13,
  xattr_data_field,
  path_field,
  new_path_field,
  target_field,
  offset_field,
  data_field,
  source_path_field = 22,
  source_offset_field,
  length_field,
  field_count
};

constexpr std::string_view stream_header{"btrfs-stream\0\1\0\0\0", 17};

failure bad_stream() { return fail(code::PROTOCOL, "the stream of files is damaged or cut short"); }

uint64_t little_endian(std::string_view digits) {
  uint64_t number = 0;
  std::memcpy(&number, digits.data(), std::min(digits.size(), sizeof number));
  return number;
}

/// Within the subvolume, which is the process's root meanwhile.
class receiver {
 public:
  explicit receiver(int input) : input_(archive::read_from(input)) {}

  result<> apply_stream() {
    constexpr size_t command_header_bytes = 10;  // The length, the verb and a checksum.
    constexpr size_t max_command_bytes = 1 << 20;
    if (SPACE_TRY(take(stream_header.size())) != stream_header) return bad_stream();
    for (verb next{}; next != verb::end;) {
      const std::string_view header = SPACE_TRY(take(command_header_bytes));
      const uint64_t length = little_endian(header.substr(0, 4));
      next = static_cast<verb>(little_endian(header.substr(4, 2)));
      if (length > max_command_bytes) return bad_stream();
      SPACE_TRY(split_fields(SPACE_TRY(take(length))));
      if (const result<> done = apply(next); !done)
        return within(done.error(), in_quotes(fields_[path_field]));
    }
    return {};
  }

 private:
  result<std::string_view> take(size_t count) {
    while (pending_.size() - taken_ < count) {
      const std::string_view more = SPACE_TRY(input_());
      if (more.empty()) return bad_stream();
      pending_.erase(0, std::exchange(taken_, 0)).append(more);
    }
    return std::string_view(pending_).substr(std::exchange(taken_, taken_ + count), count);
  }

  result<> split_fields(std::string_view body) {
    fields_.fill("");
    while (!body.empty()) {
      if (body.size() < 4) return bad_stream();
      const uint64_t which = little_endian(body.substr(0, 2));
      const uint64_t length = little_endian(body.substr(2, 2));
      if (length > body.size() - 4) return bad_stream();
      if (which < field_count) fields_.at(which) = body.substr(4, length);
      body.remove_prefix(4 + length);
    }
    return {};
  }

  uint64_t number(field which) const { return little_endian(fields_.at(which)); }
  off_t place(field which) const { return static_cast<off_t>(number(which)); }
  std::string text(field which) const { return std::string(fields_.at(which)); }
  std::string path(field which) const { return fields_.at(which).empty() ? "." : text(which); }

  timespec time(field which) const {
    const std::string_view both = fields_.at(which);
    return {place(which),
            static_cast<long>(little_endian(both.substr(std::min<size_t>(8, both.size()))))};
  }

  result<int> file() {
    if (!file_ || file_path_ != fields_[path_field]) {
      file_path_ = path(path_field);
      file_ = SPACE_TRY(os::open_at(AT_FDCWD, file_path_, O_RDWR | O_NOFOLLOW | O_NONBLOCK));
    }
    return file_.get();
  }

  /// A stream has no other way to say that a hole has been punched.
  result<> write() {
    const int fd = SPACE_TRY(file());
    const std::string_view data = fields_[data_field];
    const off_t start = place(offset_field);
    const off_t size = std::ssize(data);
    if (data.find_first_not_of('\0') != std::string_view::npos) {
      SPACE_SYS(::lseek(fd, start, SEEK_SET), "seek");
      return os::write_all(fd, data);
    }
    SPACE_SYS(::fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, size),
              "punch a hole");
    if (::lseek(fd, 0, SEEK_END) < start + size) SPACE_SYS(::ftruncate(fd, start + size), "extend");
    return {};
  }

  result<> clone() {
    const int fd = SPACE_TRY(file());
    const auto source = SPACE_TRY(
        os::open_at(AT_FDCWD, path(source_path_field), O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
    file_clone_range range{source.get(), number(source_offset_field), number(length_field),
                           number(offset_field)};
    SPACE_SYS(::ioctl(fd, FICLONERANGE, &range), "share data");
    return {};
  }

  /// As a system call does.
  int change(verb what, const char* name) const {
    switch (what) {
      case verb::subvolume:
      case verb::snapshot:
      case verb::end:
        return 0;
      case verb::make_file:
        return ::mknod(name, S_IFREG | 0600, 0);
      case verb::make_folder:
        return ::mkdir(name, 0700);
      case verb::make_node:  // A sandbox has no device but overlayfs's whiteouts.
        return ::mknod(name, S_IFCHR, 0);
      case verb::make_fifo:
        return ::mknod(name, S_IFIFO | 0600, 0);
      case verb::make_socket:
        return ::mknod(name, S_IFSOCK | 0600, 0);
      case verb::symlink:
        return ::symlink(text(target_field).c_str(), name);
      case verb::rename:
        return ::rename(name, path(new_path_field).c_str());
      case verb::link:
        return ::linkat(AT_FDCWD, path(target_field).c_str(), AT_FDCWD, name, 0);
      case verb::unlink:
        return ::unlink(name);
      case verb::remove_folder:
        return ::rmdir(name);
      case verb::set_xattr:
        return ::lsetxattr(name, text(xattr_name_field).c_str(), fields_[xattr_data_field].data(),
                           fields_[xattr_data_field].size(), 0);
      case verb::remove_xattr:  // A write or a new owner has taken capabilities away already.
        return ::lremovexattr(name, text(xattr_name_field).c_str()) == 0 || errno == ENODATA ? 0
                                                                                             : -1;
      case verb::truncate:
        return ::truncate(name, place(size_field));
      case verb::chmod:
        return ::chmod(name, number(mode_field));
      case verb::chown:
        return ::lchown(name, number(user_field), number(group_field));
      case verb::set_times:
        return ::utimensat(AT_FDCWD, name,
                           std::array{time(accessed_field), time(modified_field)}.data(),
                           AT_SYMLINK_NOFOLLOW);
      default:
        errno = EPROTO;
        return -1;
    }
  }

  result<> apply(verb what) {
    if (what == verb::write) return write();
    if (what == verb::clone) return clone();
    file_.reset();  // Its name may come to mean another.
    SPACE_SYS(change(what, path(path_field).c_str()), "step ", static_cast<int>(what));
    return {};
  }

  archive::source input_;
  std::string pending_;
  size_t taken_ = 0;
  std::array<std::string_view, field_count> fields_;
  os::unique_fd file_;
  std::string file_path_;
};

}  // namespace

result<> send_subvolume(int subvolume, int base, int output) {
  uint64_t base_id = 0;
  if (base >= 0 && ::btrfs_util_subvolume_id_fd(base, &base_id) != BTRFS_UTIL_OK)
    return os::fail_errno("identify a subvolume");
  btrfs_ioctl_send_args request{.send_fd = output, .parent_root = base_id};
  if (::ioctl(subvolume, BTRFS_IOC_SEND, &request) == 0) return {};
  return os::fail_errno("read the files (no path may be over 4095 bytes)");
}

result<> receive_subvolume(int subvolume, uint32_t streams, int input) {
  const auto enter = [](int folder) { return ::fchdir(folder) == 0 && ::chroot(".") == 0; };
  const auto own_root = SPACE_TRY(os::open_at(AT_FDCWD, "/", O_RDONLY | O_DIRECTORY));
  result<> done = enter(subvolume) ? result<>() : os::fail_errno("enter the subvolume");
  receiver files(input);
  for (; done && streams > 0; --streams) done = files.apply_stream();
  if (!enter(own_root.get())) std::abort();
  return done ? done : within(done.error(), "receive the files");
}

}  // namespace space::storage
