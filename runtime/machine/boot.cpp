#include "runtime/machine/boot.hpp"

#include <linux/securebits.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <csignal>

#include "runtime/os/files.hpp"

namespace space::machine {
namespace {

result<> mount_new(const char* type, const char* path, const char* options = nullptr) {
  SPACE_TRY(os::make_folder(AT_FDCWD, path));
  SPACE_SYS(::mount(type, path, type, 0, options), "mount ", path);
  return {};
}

/// The kernel's first root cannot be pivoted away from, as the launcher does. A copy of it can.
result<> leave_first_root() {
  SPACE_TRY(os::make_folder(AT_FDCWD, "/copy"));
  SPACE_SYS(::mount("/", "/copy", nullptr, MS_BIND, nullptr), "copy the root");
  SPACE_SYS(::chdir("/copy"), "enter the root");
  SPACE_SYS(::mount(".", "/", nullptr, MS_MOVE, nullptr), "move the root");
  SPACE_SYS(::chroot("."), "enter the root");
  return {};
}

}  // namespace

result<> load_modules(const std::string& folder) {
  for (const std::string& name : SPACE_TRY(os::list_folder(AT_FDCWD, folder))) {
    const auto module = SPACE_TRY(os::open_at(AT_FDCWD, concat(folder, '/', name), O_RDONLY));
    // Some are for a processor or a device that this machine lacks.
    if (::syscall(SYS_finit_module, module.get(), "", 0) != 0 && errno != ENODEV)
      return os::fail_errno("load ", name);
    ::unlink((concat(folder, '/', name)).c_str());
  }
  return {};
}

result<> prepare_system() {
  constexpr rlimit many_files{1 << 16, 1 << 19};
  SPACE_TRY(leave_first_root());
  SPACE_TRY(mount_new("devtmpfs", "/dev"));
  SPACE_TRY(mount_new("proc", "/proc"));
  SPACE_TRY(mount_new("sysfs", "/sys"));
  SPACE_TRY(mount_new("cgroup2", "/sys/fs/cgroup", "favordynmods"));
  SPACE_TRY(load_modules("/modules"));
  SPACE_SYS(::setrlimit(RLIMIT_NOFILE, &many_files), "raise the limit of open files");
  SPACE_SYS(::prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP), "keep capabilities");
  for (const int signal : {SIGPIPE, SIGCHLD}) std::ignore = std::signal(signal, SIG_IGN);
  return {};
}

}  // namespace space::machine
