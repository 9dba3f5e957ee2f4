#include "runtime/client/host_checks.hpp"

#include <sys/prctl.h>
#include <sys/utsname.h>

#include <algorithm>

#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

using kernel_version = std::pair<uint64_t, uint64_t>;

/// The oldest that is tested. Before 5.19, overlayfs takes no idmapped layers.
constexpr kernel_version oldest_kernel{6, 1};

constexpr const char* for_the_pool = "; spaced needs it unless it has only the Docker backend";

pb::Check passed(const std::string& name, const std::string& detail) {
  pb::Check check;
  check.set_name(name);
  check.set_detail(detail);
  return check;
}

pb::Check not_passed(const std::string& name, const std::string& detail, const std::string& fix,
                     pb::Check::Outcome outcome = pb::Check::FAILED) {
  pb::Check check = passed(name, detail);
  check.set_outcome(outcome);
  check.set_fix(fix);
  return check;
}

std::string contents_or_nothing(const std::string& path) {
  return os::read_file(AT_FDCWD, path).value_or("");
}

bool has_word(std::string_view text, std::string_view word) {
  return std::ranges::count(split(text, " \t\n,:"), word) > 0;
}

std::string kernel_release() {
  utsname names{};
  ::uname(&names);
  return names.release;
}

pb::Check check_kernel() {
  const std::string release = kernel_release();
  const auto parts = split(release, ".-+");
  if (parts.size() >= 2 && kernel_version(to_number(parts[0]).value_or(0),
                                          to_number(parts[1]).value_or(0)) >= oldest_kernel) {
    return passed("kernel", "Linux " + release);
  }
  return not_passed(
      "kernel", concat("Linux ", release, " has no idmapped overlay layers"),
      concat("boot Linux ", oldest_kernel.first, '.', oldest_kernel.second, " or later"));
}

pb::Check check_filesystem(const std::string& name) {
  if (has_word(contents_or_nothing("/proc/filesystems"), name)) {
    return passed(name, "the kernel has it");
  }
  const std::string modules =
      contents_or_nothing(concat("/lib/modules/", kernel_release(), "/modules.dep"));
  if (modules.find(concat('/', name, ".ko")) != std::string::npos) {
    return passed(name, "a module, which loads on first use");
  }
  return not_passed(name, "the kernel has no such filesystem, and no module for it",
                    concat("'sudo modprobe ", name, "' on the host, or boot a kernel that has it"));
}

pb::Check check_loop_devices() {
  const std::string name = "loop devices";
  const auto control =
      os::open_at(AT_FDCWD, "/dev/loop-control", ::geteuid() == 0 ? O_RDWR : O_PATH);
  if (control) return passed(name, "/dev/loop-control is there");
  return not_passed(name, control.error().message + for_the_pool,
                    "'sudo modprobe loop'; a container must be privileged", pb::Check::WARNING);
}

pb::Check check_mkfs() {
  const std::string program = os::find_program("mkfs.btrfs");
  if (!program.empty()) return passed("mkfs.btrfs", program);
  return not_passed("mkfs.btrfs", concat("not installed", for_the_pool),
                    "'sudo apt-get install btrfs-progs'", pb::Check::WARNING);
}

std::string missing_words(std::string_view text, std::string_view wanted) {
  std::string missing;
  for (const std::string_view word : split(wanted, " ")) {
    if (!has_word(text, word)) missing += concat(' ', word);
  }
  return missing;
}

pb::Check check_cgroups() {
  const std::string name = "cgroup controllers";
  std::string v1_mounts;
  const std::string mounts = contents_or_nothing("/proc/self/mounts");
  for (const std::string_view mount : split(mounts, "\n")) {
    const auto fields = split(mount, " ");
    if (fields.size() > 3 && fields[2] == "cgroup") v1_mounts += concat(fields[3], ' ');
  }
  const bool is_v1 = has_word(v1_mounts, "memory");
  const std::string_view needed = is_v1 ? "memory pids cpu cpuacct freezer" : "memory pids cpu";
  const std::string missing = missing_words(
      is_v1 ? v1_mounts : contents_or_nothing("/sys/fs/cgroup/cgroup.controllers"), needed);
  if (missing.empty()) return passed(name, concat(is_v1 ? "v1: " : "v2: ", needed));
  return not_passed(name, "missing:" + missing,
                    "mount them under /sys/fs/cgroup, and take any cgroup_disable= off the "
                    "kernel's command line; a container needs them delegated");
}

pb::Check check_user_namespaces() {
  const std::string name = "user namespaces";
  const auto limit = to_number(contents_or_nothing("/proc/sys/user/max_user_namespaces"));
  if (!limit || !os::exists(AT_FDCWD, "/proc/self/ns/user")) {
    return not_passed(name, "the kernel has none", "boot a kernel with CONFIG_USER_NS");
  }
  if (*limit > 0) return passed(name, concat("up to ", *limit));
  return not_passed(name, "user.max_user_namespaces is 0",
                    "'sudo sysctl user.max_user_namespaces=65536', and the same in /etc/sysctl.d");
}

pb::Check check_seccomp() {
  if (::prctl(PR_GET_SECCOMP) >= 0) return passed("seccomp", "the kernel has it");
  return not_passed("seccomp", "the kernel cannot filter system calls",
                    "boot a kernel with CONFIG_SECCOMP_FILTER");
}

}  // namespace

pb::Diagnosis check_host() {
  pb::Diagnosis diagnosis;
  for (const pb::Check& check : {check_kernel(), check_filesystem("btrfs"),
                                 check_filesystem("overlay"), check_loop_devices(), check_mkfs(),
                                 check_cgroups(), check_user_namespaces(), check_seccomp()}) {
    *diagnosis.add_checks() = check;
  }
  return diagnosis;
}

}  // namespace space
