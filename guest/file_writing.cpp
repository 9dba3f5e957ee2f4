#include "guest/file_writing.hpp"

#include <grp.h>
#include <poll.h>
#include <sys/stat.h>

#include <filesystem>

#include "messages/frame.hpp"
#include "runtime/archive/xattrs.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::guest {
namespace {

/// The input ends as well when its client has gone, but then nobody reads our output.
result<> receive_whole(int file, const std::string& path) {
  SPACE_TRY(copy_to_end(STDIN_FILENO, file, path));
  pollfd output{STDOUT_FILENO};
  if (::poll(&output, 1, 0) == 0) return {};
  return fail(code::INTERRUPTED, path, ": the upload was cut short");
}

result<os::unique_fd> write_new_file(const std::string& path, const account& owner) {
  os::unique_fd file = SPACE_TRY(open_plain_file(path, O_WRONLY | O_CREAT | O_TRUNC, 0666));
  SPACE_SYS(::fchown(file.get(), owner.uid, owner.gid), "give ", path, " to its owner");
  const result<> received = receive_whole(file.get(), path);
  if (received) return file;
  std::error_code ignored;
  std::filesystem::remove(std::filesystem::canonical(path, ignored), ignored);
  return failure(received.error());
}

result<os::unique_fd> overwrite_file(const std::string& path) {
  // Not beside it, where a watcher would see. An overlay has O_TMPFILE only from Linux 6.10.
  std::string name = "/.space-XXXXXX";
  const os::unique_fd draft = SPACE_FD(::mkostemp(name.data(), O_CLOEXEC), "write ", path);
  ::unlink(name.c_str());
  SPACE_TRY(receive_whole(draft.get(), path));
  const off_t size = SPACE_SYS(::lseek(draft.get(), 0, SEEK_CUR), "write ", path);
  SPACE_SYS(::lseek(draft.get(), 0, SEEK_SET), "write ", path);
  os::unique_fd file = SPACE_TRY(open_plain_file(path, O_WRONLY | O_TRUNC));
  // On btrfs this shares the draft's data, and so needs no more room. It waits for the disk, which
  // is not worth it for a small file. What it leaves is copied.
  constexpr off_t least_shared_bytes = 1 << 20;
  if (size >= least_shared_bytes) {
    while (::copy_file_range(draft.get(), nullptr, file.get(), nullptr, size, 0) > 0) {
    }
  }
  SPACE_TRY(copy_to_end(draft.get(), file.get(), path));
  return file;
}

/// Also where it leads to nothing yet.
result<std::filesystem::path> end_of_links(std::filesystem::path path) {
  constexpr int max_links = 40;
  for (int followed = 0; followed < max_links; ++followed) {
    std::error_code no_link;
    const std::filesystem::path target = std::filesystem::read_symlink(path, no_link);
    if (no_link) return path;
    path = path.parent_path() / target;
  }
  return failure(os::system_error(ELOOP, path.string()));
}

/// Fails unless the file could be written, or is not there.
result<> take_attributes(int draft, const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 && errno == ENOENT) return {};
  SPACE_SYS(::access(path.c_str(), W_OK), path);
  if (!S_ISREG(status.st_mode)) return fail(code::INVALID, path, ": not a regular file");
  std::ignore = ::fchown(draft, status.st_uid, status.st_gid);
  if (const auto file = open_plain_file(path, O_RDONLY)) {
    std::ignore =
        archive::read_xattrs(file->get()).and_then([draft](const archive::xattr_map& had) {
          return archive::replace_xattrs(draft, had);
        });
  }
  SPACE_SYS(::fchmod(draft, status.st_mode & 0777), path);
  return {};
}

}  // namespace

result<os::unique_fd> open_plain_file(const std::string& path, int flags, mode_t mode) {
  os::unique_fd file = SPACE_TRY(
      os::open_at(AT_FDCWD, path, flags | O_NONBLOCK | O_NOCTTY, mode, RESOLVE_NO_MAGICLINKS));
  struct stat status{};
  SPACE_SYS(::fstat(file.get(), &status), path);
  if (S_ISREG(status.st_mode)) return file;
  return fail(code::INVALID, path, S_ISDIR(status.st_mode) ? " is a folder" : " is no plain file");
}

result<> copy_to_end(int from, int to, const std::string& path) {
  const bytes buffer = bytes::allocate(max_data_bytes);
  while (const size_t size = SPACE_SYS(::read(from, buffer.data(), buffer.size()), "read ", path)) {
    const result<> written = os::write_all(to, buffer.first(size).view());
    if (!written) return within(written.error(), path);
  }
  return {};
}

result<os::unique_fd> write_in_place(const std::string& path, const account& owner) {
  return ::access(path.c_str(), F_OK) == 0 ? overwrite_file(path) : write_new_file(path, owner);
}

result<> replace_as(const account& user, const std::string& path) {
  SPACE_SYS(::setgroups(user.groups.size(), user.groups.data()), "become the user");
  SPACE_SYS(::setresgid(user.gid, user.gid, user.gid), "become the user");
  SPACE_SYS(::setresuid(user.uid, user.uid, user.uid), "become the user");
  const std::filesystem::path file = SPACE_TRY(end_of_links(path));
  SPACE_TRY(make_folders(file.parent_path(), user));
  const std::string name = file.parent_path() / (".space-" + random_hex(16));
  const os::unique_fd draft =
      SPACE_FD(::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666), path);
  const auto fill_and_rename = [&]() -> result<> {
    SPACE_TRY(take_attributes(draft.get(), file));
    SPACE_TRY(receive_whole(draft.get(), path));
    SPACE_SYS(::rename(name.c_str(), file.c_str()), path);
    return {};
  };
  result<> replaced = fill_and_rename();
  if (!replaced) ::unlink(name.c_str());
  return replaced;
}

}  // namespace space::guest
