#include "runtime/launcher/jail.hpp"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <filesystem>

#include "runtime/launcher/confined_child.hpp"
#include "runtime/launcher/staging.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/mounts.hpp"

namespace space::launcher {
namespace {

namespace fs = std::filesystem;

constexpr const char* jail_size = "size=64m";  // The jailer copies Firecracker into it.

/// Returns only if it fails.
failure exec_command(const jailed_command& command, const std::vector<std::string>& argv) {
  const os::unique_fd null(::open("/dev/null", O_RDWR | O_CLOEXEC));
  ::dup2(null.get(), STDIN_FILENO);
  for (const int target : {STDOUT_FILENO, STDERR_FILENO}) ::dup2(command.console, target);
  ::close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
  if (command.input != nullptr) {
    ::close(STDERR_FILENO + 1);
    ::open(command.input, O_RDONLY);
  }
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP})
    std::ignore = std::signal(signal, SIG_DFL);
  ::setsid();
  for (const auto& [resource, most] :
       {std::pair(RLIMIT_FSIZE, command.max_file_bytes), {RLIMIT_CORE, 0}}) {
    const rlimit limit{most, most};
    ::setrlimit(resource, &limit);
  }
  std::vector<char*> pointers;
  pointers.reserve(argv.size() + 1);
  for (const std::string& word : argv) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  ::execvp(pointers[0], pointers.data());
  return os::fail_errno("run ", argv[0]);
}

result<> join_cgroups(const jailed_command& command) {
  for (const os::unique_fd& door : command.cgroup_doors)
    SPACE_SYS(::write(door.get(), "0", 1), "join a cgroup");
  return {};
}

result<> enter_jail(const host& here, const jail_contents& contents) {
  const auto root = SPACE_TRY(os::new_mount("tmpfs", {jail_size, "mode=755"}, MOUNT_ATTR_NOSUID));
  const auto outside = SPACE_TRY(os::open_at(AT_FDCWD, "/", O_PATH));
  SPACE_TRY(os::attach_mount(root.get(), outside.get(), here.paths.jail_point.substr(1)));
  SPACE_TRY(contents.attach_in(root.get()));
  for (const char* name : {"bin", "lib", "lib64", "sbin"})
    SPACE_SYS(::symlinkat(concat("usr/", name).c_str(), root.get(), name), "link /", name);
  SPACE_TRY(os::pivot_into(root.get()));
  for (int capability = 0; ::prctl(PR_CAPBSET_READ, capability) >= 0; ++capability)
    SPACE_SYS(::prctl(PR_CAPBSET_DROP, capability), "drop a capability");
  SPACE_SYS(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "renounce privileges");
  return {};
}

result<> run_jailer(const host& here, const jailed_command& command,
                    const jail_contents& contents) {
  const host_paths& tools = here.paths;
  SPACE_TRY(join_cgroups(command));
  SPACE_SYS(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private");
  SPACE_SYS(::mount("tmpfs", tools.jail_point.c_str(), "tmpfs", MS_NOSUID,
                    concat(jail_size, ",mode=700").c_str()),
            "mount the jail");
  const fs::path path =
      fs::path(tools.jail_point) / fs::path(tools.firecracker).filename() / "vm/root";
  std::error_code unused;
  fs::create_directories(path, unused);
  SPACE_TRY(contents.attach_in(SPACE_TRY(os::open_at(AT_FDCWD, path, O_PATH)).get()));
  SPACE_SYS(::prctl(PR_SET_SECUREBITS, 0), "let the jailer drop its capabilities");
  std::vector<std::string> argv{tools.jailer,
                                "--id",
                                "vm",
                                "--exec-file",
                                tools.firecracker,
                                "--uid",
                                concat(command.user),
                                "--gid",
                                concat(command.user),
                                "--chroot-base-dir",
                                tools.jail_point,
                                "--"};
  argv.insert(argv.end(), command.argv.begin(), command.argv.end());
  return exec_command(command, argv);
}

}  // namespace

result<> jail_contents::add(const std::string& path, const std::string& target, bool is_writable) {
  entries_.push_back({SPACE_TRY(os::clone_mount(AT_FDCWD, path)), target});
  return is_writable ? result<>() : os::make_read_only(entries_.back().mount.get());
}

result<> jail_contents::attach_in(int root) const {
  for (const entry& each : entries_) {
    struct stat status{};
    SPACE_SYS(::fstat(each.mount.get(), &status), "inspect ", each.target);
    if (S_ISDIR(status.st_mode)) {
      SPACE_TRY(os::make_folder(root, each.target));
    } else {
      SPACE_TRY(os::open_at(root, each.target, O_RDONLY | O_CREAT, 0400));
    }
    SPACE_TRY(os::attach_mount(each.mount.get(), root, each.target));
  }
  return {};
}

result<> start_in_jail(const host& here, const jailed_command& command, jail_contents contents) {
  SPACE_TRY(contents.add(staging::jail_devices, "dev"));
  confined_child child(
      [&](os::unique_fd /*unused*/) -> result<std::string> {
        SPACE_TRY(join_cgroups(command));
        SPACE_TRY(enter_jail(here, contents));
        return exec_command(command, command.argv);
      },
      false);
  SPACE_TRY(os::among_mounts_of(here.host_mounts.get(), [&]() -> result<> {
    SPACE_TRY(contents.add("/usr", "usr"));
    return child.start(command.user);
  }));
  SPACE_TRY(child.finish(child.user_namespace()));
  child.release();
  return {};
}

result<> start_under_jailer(const host& here, const jailed_command& command,
                            const jail_contents& contents) {
  constexpr unsigned long namespaces =
      CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;
  return os::among_mounts_of(here.host_mounts.get(), [&]() -> result<> {
    if (SPACE_SYS(::syscall(SYS_clone, namespaces | CLONE_VFORK | SIGCHLD, 0, 0, 0, 0),
                  "create namespaces") != 0)
      return {};
    std::ignore =
        os::write_all(command.console, run_jailer(here, command, contents).error().message + '\n');
    ::_exit(1);
  });
}

}  // namespace space::launcher
