#include "runtime/os/files.hpp"

#include <dirent.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <memory>

#include "runtime/os/text.hpp"

namespace space::os {

result<unique_fd> open_at(int folder, const std::string& path, int flags, mode_t mode,
                          uint64_t resolve) {
  const open_how how{
      .flags = static_cast<uint64_t>(flags | O_CLOEXEC), .mode = mode, .resolve = resolve};
  // With RESOLVE_IN_ROOT or RESOLVE_BENEATH, any rename or mount on the host fails a ".." step.
  constexpr int max_attempts = 64;
  for (int attempt = 1;; ++attempt) {
    const long fd = ::syscall(SYS_openat2, folder, path.c_str(), &how, sizeof how);
    if (fd >= 0) return unique_fd(static_cast<int>(fd));
    if ((errno != EAGAIN && errno != EINTR) || attempt == max_attempts) {
      return fail_errno("open ", path);
    }
  }
}

result<std::string> read_all(int fd, size_t limit) {
  std::string text;
  std::array<char, 8192> block;
  while (const ssize_t count = SPACE_SYS(::read(fd, block.data(), block.size()), "read")) {
    text.append(block.data(), count);
    if (text.size() > limit) return fail(code::LIMIT, "larger than ", limit, " bytes");
  }
  return text;
}

result<std::string> read_file(int folder, const std::string& path, size_t limit) {
  const unique_fd file = SPACE_TRY(open_at(folder, path, O_RDONLY));
  auto text = read_all(file.get(), limit);
  if (!text) return within(text.error(), path);
  return text;
}

result<> write_all(int fd, std::string_view data) {
  while (!data.empty()) {
    const ssize_t count = ::write(fd, data.data(), data.size());
    if (count >= 0) {
      data.remove_prefix(count);
    } else if (errno == EAGAIN) {
      pollfd writable{fd, POLLOUT, 0};
      ::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return fail_errno("write");
    }
  }
  return {};
}

result<> write_file(int folder, const std::string& path, std::string_view data) {
  const unique_fd file = SPACE_TRY(open_at(folder, path, O_WRONLY));
  SPACE_SYS(::write(file.get(), data.data(), data.size()), "write ", data, " to ", path);
  return {};
}

result<> replace_file(int folder, const std::string& name, std::string_view data, mode_t mode) {
  const std::string draft = name + ".new";
  ::unlinkat(folder, draft.c_str(), 0);
  const unique_fd file = SPACE_TRY(open_at(folder, draft, O_WRONLY | O_CREAT | O_EXCL, mode));
  if (auto written = write_all(file.get(), data); !written) return within(written.error(), name);
  SPACE_SYS(::fsync(file.get()), "flush ", name);
  SPACE_SYS(::renameat(folder, draft.c_str(), folder, name.c_str()), "replace ", name);
  const unique_fd parent = SPACE_TRY(open_at(folder, ".", O_RDONLY | O_DIRECTORY));
  SPACE_SYS(::fsync(parent.get()), "flush the folder of ", name);
  return {};
}

result<> make_folder(int folder, const std::string& path, mode_t mode) {
  if (::mkdirat(folder, path.c_str(), mode) == 0 || errno == EEXIST) return {};
  return fail_errno("create ", path);
}

std::string find_program(const std::string& name) {
  namespace fs = std::filesystem;
  const char* given = std::getenv("PATH");
  const std::string path =
      concat(given != nullptr ? given : "", ":/usr/local/bin:/usr/sbin:/usr/bin");
  for (const std::string_view folder : split(path, ":")) {
    std::error_code missing;
    const fs::path found = fs::canonical(fs::path(folder) / name, missing);
    if (!missing && fs::is_regular_file(found, missing) && ::access(found.c_str(), X_OK) == 0)
      return found;
  }
  return "";
}

bool exists(int folder, const std::string& path) {
  struct stat status{};
  return ::fstatat(folder, path.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
}

result<std::vector<std::string>> list_folder(int folder, const std::string& path) {
  unique_fd fd = SPACE_TRY(open_at(folder, path, O_RDONLY | O_DIRECTORY));
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::fdopendir(fd.get()), ::closedir);
  if (!listing) return fail_errno("list ", path);
  fd.release();
  std::vector<std::string> names;
  for (;;) {
    errno = 0;
    const dirent* entry = ::readdir(listing.get());
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0) return fail_errno("list ", path);
  std::ranges::sort(names);
  return names;
}

result<pipe_ends> make_pipe() {
  std::array<int, 2> ends{};
  SPACE_SYS(::pipe2(ends.data(), O_CLOEXEC), "create a pipe");
  return pipe_ends{unique_fd(ends[0]), unique_fd(ends[1])};
}

result<> set_nonblocking(int fd) {
  SPACE_SYS(::fcntl(fd, F_SETFL, O_NONBLOCK), "make a descriptor non-blocking");
  return {};
}

}  // namespace space::os
