#include "runtime/launcher/staging.hpp"

#include <sched.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <filesystem>
#include <span>

#include "messages/guest_contract.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/mounts.hpp"
#include "runtime/os/units.hpp"

namespace space::launcher::staging {
namespace {

namespace fs = std::filesystem;

struct device {
  const char* name;
  unsigned major;
  unsigned minor;
};

constexpr std::array harmless_devices{device{"null", 1, 3},    device{"zero", 1, 5},
                                      device{"full", 1, 7},    device{"random", 1, 8},
                                      device{"urandom", 1, 9}, device{"tty", 5, 0}};

constexpr std::array devices_of_jails{device{"null", 1, 3}, device{"urandom", 1, 9},
                                      device{"kvm", 10, 232}};

constexpr std::array<std::pair<const char*, const char*>, 5> device_links{{
    {"fd", "/proc/self/fd"},
    {"stdin", "/proc/self/fd/0"},
    {"stdout", "/proc/self/fd/1"},
    {"stderr", "/proc/self/fd/2"},
    {"ptmx", "pts/ptmx"},
}};

std::string beneath_root(const fs::path& path) { return path.relative_path(); }

result<> make_folders(int root, const fs::path& path) {
  fs::path prefix;
  for (const auto& part : path.relative_path()) SPACE_TRY(os::make_folder(root, prefix /= part));
  return {};
}

result<> add_file(int root, const fs::path& path, std::string_view contents, mode_t mode) {
  SPACE_TRY(make_folders(root, path.parent_path()));
  const auto file = SPACE_TRY(os::open_at(root, beneath_root(path), O_WRONLY | O_CREAT, mode));
  return os::write_all(file.get(), contents);
}

result<> add_devices(int root, const fs::path& folder, std::span<const device> nodes) {
  SPACE_TRY(make_folders(root, folder));
  for (const device& node : nodes) {
    const std::string path = beneath_root(folder / node.name);
    SPACE_SYS(::mknodat(root, path.c_str(), S_IFCHR, makedev(node.major, node.minor)), "create ",
              path);
    SPACE_SYS(::fchmodat(root, path.c_str(), 0666, 0), "open up ", path);
  }
  return {};
}

fs::path guest_in(const fs::path& folder) {
  return folder / fs::path(guest_contract::path).lexically_relative("/dev");
}

result<> fill_devices(int root, const fs::path& folder, std::string_view guest_program) {
  SPACE_TRY(make_folders(root, folder / "pts"));
  SPACE_TRY(make_folders(root, folder / "shm"));
  SPACE_TRY(add_devices(root, folder, harmless_devices));
  for (const auto& [name, target] : device_links) {
    SPACE_SYS(::symlinkat(target, root, beneath_root(folder / name).c_str()), "link /dev/", name);
  }
  // A copy, so that no sandbox ever holds the host's file (CVE-2019-5736). As it is unreadable,
  // the kernel gives the guest's /proc entries to the host's root and not the sandbox's.
  return add_file(root, guest_in(folder), guest_program, 0111);
}

result<os::unique_fd> new_tmpfs() {
  return os::new_mount("tmpfs", {"source=space", "mode=755"}, MOUNT_ATTR_NOSUID);
}

struct borrowed_mount {
  os::unique_fd mount;
  std::string target;
};

/// Only while we are still in the host's mount namespace can its mounts be copied.
result<std::vector<borrowed_mount>> borrow_from_host(const cgroup_tree& cgroups) {
  std::vector<borrowed_mount> borrowed;
  borrowed.push_back({SPACE_TRY(os::clone_mount(AT_FDCWD, concat("/sys/", cpu_topology))),
                      concat(system, '/', cpu_topology)});
  for (const auto& view : cgroups.views()) {
    borrowed.push_back({SPACE_TRY(os::clone_mount(view.folder, "work")), cgroups_of(view)});
  }
  for (const borrowed_mount& each : borrowed) SPACE_TRY(os::make_read_only(each.mount.get()));
  return borrowed;
}

}  // namespace

std::string cgroups_of(const cgroup_tree::view& view) { return "/cgroups-" + view.name; }

result<own_devices> make_devices(std::string_view guest_program) {
  const auto writable = SPACE_TRY(new_tmpfs());
  SPACE_TRY(fill_devices(writable.get(), devices, guest_program));
  own_devices made{
      {}, SPACE_TRY(os::open_at(writable.get(), beneath_root(guest_in(devices)), O_RDONLY))};
  // Before Linux 6.15, only a mount that is attached can be copied.
  SPACE_TRY(os::attach_mount(writable.get(), SPACE_TRY(os::open_at(AT_FDCWD, "/", O_PATH)).get(),
                             beneath_root(new_root)));
  auto copy = os::clone_mount(writable.get(), beneath_root(devices));
  SPACE_SYS(::umount2(new_root, MNT_DETACH), "detach the devices");
  made.mount = SPACE_TRY(std::move(copy));
  SPACE_TRY(os::make_read_only(made.mount.get()));
  return made;
}

result<> enter(const storage::pool& files, const cgroup_tree& cgroups,
               const std::string& guest_binary) {
  const auto borrowed = SPACE_TRY(borrow_from_host(cgroups));
  SPACE_SYS(::unshare(CLONE_NEWNS), "create a mount namespace");
  SPACE_SYS(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private");

  const auto mount = SPACE_TRY(new_tmpfs());
  const int root = mount.get();
  SPACE_TRY(fill_devices(root, devices,
                         SPACE_TRY(os::read_file(AT_FDCWD, guest_binary, 256 * mebibyte))));
  SPACE_TRY(add_devices(root, jail_devices, devices_of_jails));
  SPACE_TRY(add_file(root, empty_file, "", 0444));
  for (const char* folder : {pool, layers, new_root, empty_folder, "/proc"}) {
    SPACE_TRY(make_folders(root, folder));
  }
  for (const auto& view : cgroups.views()) {
    SPACE_TRY(
        make_folders(root, fs::path(system) / "fs/cgroup" / (view.name.empty() ? "." : view.name)));
  }
  for (const borrowed_mount& each : borrowed) SPACE_TRY(make_folders(root, each.target));
  SPACE_TRY(os::make_read_only(root));

  // It must be attached somewhere before anything can be mounted in it. Any folder will do.
  const auto old_root = SPACE_TRY(os::open_at(AT_FDCWD, "/", O_PATH));
  SPACE_TRY(os::attach_mount(root, old_root.get(), "sys"));
  for (const borrowed_mount& each : borrowed) {
    SPACE_TRY(os::attach_mount(each.mount.get(), root, beneath_root(each.target)));
  }
  const auto proc = SPACE_TRY(os::new_mount("proc", {}, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV));
  SPACE_TRY(os::attach_mount(proc.get(), root, "proc"));
  SPACE_TRY(files.attach(root, beneath_root(pool)));
  return os::pivot_into(root);
}

}  // namespace space::launcher::staging
