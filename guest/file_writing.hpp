// Puts stdin into a file. If the client goes before all has arrived, nothing is changed.
#pragma once

#include "guest/account.hpp"
#include "runtime/os/fd.hpp"

namespace space::guest {

/// Refuses a pipe or a device, which might never end.
result<os::unique_fd> open_plain_file(const std::string& path, int flags, mode_t mode = 0);

result<> copy_to_end(int from, int to, const std::string& path);

/// The file stays the same one, as its hard links and watchers expect. A new one is `owner`'s.
result<os::unique_fd> write_in_place(const std::string& path, const account& owner);

/// Becomes `user` for good, and renames a new file into place. A link to it stays a link, and it
/// keeps its mode, and its owner and attributes as far as `user` may set those.
result<> replace_as(const account& user, const std::string& path);

}  // namespace space::guest
