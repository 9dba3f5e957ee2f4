#include "runtime/os/mounts.hpp"

#include <sched.h>
#include <sys/syscall.h>

#include "runtime/os/files.hpp"

namespace space::os {

result<unique_fd> new_mount(const char* type, const std::vector<std::string>& options,
                            unsigned attributes) {
  const unique_fd context = SPACE_FD(::fsopen(type, FSOPEN_CLOEXEC), "mount ", type);
  for (const std::string& option : options) {
    const size_t equals = option.find('=');
    const std::string key = option.substr(0, equals);
    const char* value = equals == std::string::npos ? nullptr : option.c_str() + equals + 1;
    const unsigned setting = value != nullptr ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG;
    SPACE_SYS(::fsconfig(context.get(), setting, key.c_str(), value, 0), "mount ", type, " with ",
              option);
  }
  SPACE_SYS(::fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0), "mount ", type);
  return SPACE_FD(::fsmount(context.get(), FSMOUNT_CLOEXEC, attributes), "mount ", type);
}

result<unique_fd> clone_mount(int folder, const std::string& path) {
  constexpr unsigned flags =
      OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_SYMLINK_NOFOLLOW;
  return SPACE_FD(::open_tree(folder, path.c_str(), flags), "bind ", path);
}

result<> make_read_only(int mount) {
  // Private too: a copy of one of the host's shared mounts would pass on what is mounted on it.
  mount_attr change{.attr_set = MOUNT_ATTR_RDONLY, .propagation = MS_PRIVATE};
  SPACE_SYS(::mount_setattr(mount, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change),
            "make a mount read-only");
  return {};
}

result<> map_ids(int mount, int user_namespace) {
  mount_attr change{.attr_set = MOUNT_ATTR_IDMAP,
                    .userns_fd = static_cast<uint64_t>(user_namespace)};
  SPACE_SYS(::mount_setattr(mount, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change),
            "map the ids of a mount");
  return {};
}

result<> attach_mount(int mount, int root, const std::string& path) {
  const unique_fd target =
      SPACE_TRY(open_at(root, path, O_PATH, 0, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS));
  SPACE_SYS(
      ::move_mount(mount, "", target.get(), "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH),
      "mount on ", path);
  return {};
}

result<> pivot_into(int mount) {
  SPACE_SYS(::fchdir(mount), "enter the new root");
  SPACE_SYS(::syscall(SYS_pivot_root, ".", "."), "pivot_root");
  SPACE_SYS(::umount2(".", MNT_DETACH), "detach the old root");
  SPACE_SYS(::chdir("/"), "enter the new root");
  return {};
}

result<> among_mounts_of(int other, const std::function<result<>()>& work) {
  const auto home = SPACE_TRY(open_at(AT_FDCWD, "/proc/self/ns/mnt", O_RDONLY));
  SPACE_SYS(::setns(other, CLONE_NEWNS), "enter a mount namespace");
  auto done = work();
  if (::setns(home.get(), CLONE_NEWNS) != 0) std::abort();
  return done;
}

}  // namespace space::os
