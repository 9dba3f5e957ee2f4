#include "runtime/archive/xattrs.hpp"

#include <linux/limits.h>
#include <sys/xattr.h>

#include <array>
#include <vector>

#include "runtime/os/fd.hpp"
#include "runtime/os/text.hpp"

namespace space::archive {
namespace {

bool is_acl(std::string_view name) {
  return name == "system.posix_acl_access" || name == "system.posix_acl_default";
}

bool is_portable(std::string_view name) {
  return name == "security.capability" || is_acl(name) ||
         (name.starts_with("user.") && !name.starts_with("user.overlay."));
}

result<std::vector<std::string>> portable_names(int fd) {
  std::vector<std::string> names;
  // Most files have none, and asking for the size spares the kernel a buffer.
  const ssize_t needed = ::flistxattr(fd, nullptr, 0);
  if (needed == 0 || (needed < 0 && errno == ENOTSUP)) return names;
  std::array<char, XATTR_LIST_MAX> list;
  const size_t size = SPACE_SYS(::flistxattr(fd, list.data(), list.size()), "list its attributes");
  for (const std::string_view name : split({list.data(), size}, std::string_view("\0", 1))) {
    if (is_portable(name)) names.emplace_back(name);
  }
  return names;
}

}  // namespace

result<xattr_map> read_xattrs(int fd) {
  xattr_map found;
  for (const std::string& name : SPACE_TRY(portable_names(fd))) {
    std::array<char, XATTR_SIZE_MAX> value;
    // On a mapped mount, Linux 6.1 spoils an ACL's ids unless the buffer is of the ACL's size.
    const size_t room = is_acl(name)
                            ? SPACE_SYS(::fgetxattr(fd, name.c_str(), nullptr, 0), "read ", name)
                            : value.size();
    const size_t size = SPACE_SYS(::fgetxattr(fd, name.c_str(), value.data(), room), "read ", name);
    found[name].assign(value.data(), size);
  }
  return found;
}

result<> replace_xattrs(int fd, const xattr_map& wanted) {
  for (const std::string& name : SPACE_TRY(portable_names(fd))) {
    if (!wanted.contains(name)) SPACE_SYS(::fremovexattr(fd, name.c_str()), "remove ", name);
  }
  for (const auto& [name, value] : wanted) {
    if (!is_portable(name)) continue;
    if (::fsetxattr(fd, name.c_str(), value.data(), value.size(), 0) == 0) continue;
    const bool names_unknown_ids = is_acl(name) && errno == EINVAL;
    if (!names_unknown_ids) return os::fail_errno("set ", name);
  }
  return {};
}

}  // namespace space::archive
