// Small file operations. All block, and every descriptor is close-on-exec.
// `folder` is a descriptor, or AT_FDCWD.
#pragma once

#include <fcntl.h>
#include <linux/openat2.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/os/fd.hpp"

namespace space::os {

/// openat2: `resolve` holds RESOLVE_* flags.
result<unique_fd> open_at(int folder, const std::string& path, int flags, mode_t mode = 0,
                          uint64_t resolve = 0);

/// Refuses more than `limit` bytes.
result<std::string> read_all(int fd, size_t limit);
result<std::string> read_file(int folder, const std::string& path, size_t limit = 16 << 20);

result<> write_all(int fd, std::string_view data);

/// Writes to a file that exists, such as one of the kernel's.
result<> write_file(int folder, const std::string& path, std::string_view data);

/// Creates or replaces a file durably: a crash leaves the old one or the new one.
result<> replace_file(int folder, const std::string& name, std::string_view data, mode_t mode);

/// Succeeds if the folder is already there.
result<> make_folder(int folder, const std::string& path, mode_t mode = 0755);

/// The canonical path, or nothing. A name with no slash is looked for along PATH and the usual
/// folders.
std::string find_program(const std::string& name);

bool exists(int folder, const std::string& path);

/// Sorted names, without "." and "..".
result<std::vector<std::string>> list_folder(int folder, const std::string& path = ".");

struct pipe_ends {
  unique_fd read;
  unique_fd write;
};
result<pipe_ends> make_pipe();

result<> set_nonblocking(int fd);

}  // namespace space::os
