#include "runtime/launcher/cgroups.hpp"

#include <sys/xattr.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <limits>
#include <thread>

#include "messages/guest_contract.hpp"
#include "runtime/launcher/process_status.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::launcher {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 5> controller_names{"memory", "pids", "cpu", "cpuacct",
                                                           "freezer"};
constexpr const char* record_name = "cgroups";
constexpr const char* host_leaf = "space-host";
constexpr const char* v2_controllers = "+memory +pids +cpu";
constexpr const char* extra_memory_name = "trusted.space.extra-memory";  // Of work/ID.
constexpr uint64_t cpu_period_us = 100'000;
constexpr double v1_shares_per_percent = 10.24;  // v2's weight starts at 100.

bool lists(std::string_view list, std::string_view name) {
  return std::ranges::count(split(list, ", \n"), name) > 0;
}

/// A process's cgroup in the hierarchy of `controller`, or in the v2 one if that is empty.
result<std::string> cgroup_of(const std::string& process, std::string_view controller) {
  const std::string table =
      SPACE_TRY(os::read_file(AT_FDCWD, concat("/proc/", process, "/cgroup")));
  for (std::string_view line : split(table, "\n")) {
    line.remove_prefix(line.find(':') + 1);
    const std::string_view controllers = line.substr(0, line.find(':'));
    if (controller.empty() ? controllers.empty() : lists(controllers, controller)) {
      return std::string(line.substr(controllers.size() + 1));
    }
  }
  return fail(code::UNSUPPORTED, "this host has no ", controller, " cgroups");
}

/// Where a cgroup is among the mounts.
result<fs::path> folder_of(std::string_view controller, const std::string& cgroup) {
  const std::string table = SPACE_TRY(os::read_file(AT_FDCWD, "/proc/self/mountinfo"));
  for (const std::string_view line : split(table, "\n")) {
    const auto fields = split(line, " ");
    const std::string_view type = fields[fields.size() - 3];
    const bool serves = controller.empty() ? type == "cgroup2"
                                           : type == "cgroup" && lists(fields.back(), controller);
    const fs::path within_mount = fs::path(cgroup).lexically_relative(fields[3]);
    if (serves && !within_mount.empty() && *within_mount.begin() != "..") {
      return within_mount == "." ? fs::path(fields[4]) : fields[4] / within_mount;
    }
  }
  return fail(code::UNSUPPORTED, "the ", controller, " cgroup ", cgroup, " is not mounted");
}

std::vector<pid_t> processes_in(int folder, const std::string& cgroup) {
  std::vector<pid_t> pids;
  const std::string list = os::read_file(folder, cgroup + "/cgroup.procs").value_or("");
  for (const std::string_view line : split(list, "\n")) {
    if (const pid_t pid = to_number<pid_t>(line).value_or(0); pid > 0) pids.push_back(pid);
  }
  return pids;
}

/// A v2 cgroup can pass controllers down only once it has no processes of its own.
result<> delegate_controllers(int parent) {
  constexpr int max_attempts = 20;
  for (int attempt = 1;; ++attempt) {
    auto enabled = os::write_file(parent, "cgroup.subtree_control", v2_controllers);
    if (enabled) return {};
    if (enabled.error().system_error != EBUSY || attempt == max_attempts) {
      return within(enabled.error(),
                    "spaced's cgroup needs the memory, pids and cpu controllers (with systemd, "
                    "Delegate=yes)");
    }
    SPACE_TRY(os::make_folder(parent, host_leaf));
    for (const pid_t pid : processes_in(parent, ".")) {
      std::ignore = os::write_file(parent, concat(host_leaf, "/cgroup.procs"), concat(pid));
    }
  }
}

result<> remove_cgroup(int base, const std::string& path) {
  constexpr int max_attempts = 5000;  // An exited process leaves its cgroup a moment later.
  for (int attempt = 1; ::unlinkat(base, path.c_str(), AT_REMOVEDIR) != 0; ++attempt) {
    if (errno == ENOENT) break;
    if (errno != EBUSY || attempt == max_attempts) return os::fail_errno("remove cgroup ", path);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return {};
}

result<> excusing(int system_error, const result<>& outcome) {
  return outcome || outcome.error().system_error == system_error ? result<>() : outcome;
}

uint64_t kernel_setting(const char* path) {
  return to_number(os::read_file(AT_FDCWD, path).value_or("")).value_or(32768);
}

}  // namespace

result<cgroup_tree> cgroup_tree::open(int state_folder, const std::string& parent) {
  cgroup_tree tree;
  tree.is_v2_ = !cgroup_of("self", "memory");
  const std::string recorded = os::read_file(state_folder, record_name).value_or("");
  const auto old_paths = split(recorded, "\n");
  const bool reuse =
      old_paths.size() == controller_count && std::ranges::all_of(old_paths, [](auto path) {
        return os::exists(AT_FDCWD, std::string(path));
      });

  std::vector<std::string> paths(old_paths.begin(), old_paths.end());
  if (!reuse) {
    paths.clear();
    const std::string name = "space-" + random_hex(8);
    std::string record;
    for (const std::string_view controller : controller_names) {
      const std::string_view key = tree.is_v2_ ? "" : controller;
      fs::path above =
          SPACE_TRY(folder_of(key, parent.empty() ? SPACE_TRY(cgroup_of("self", key)) : parent));
      if (above.filename() == host_leaf) above = above.parent_path();
      paths.push_back(above / name);
      record += paths.back() + '\n';
    }
    SPACE_TRY(os::replace_file(state_folder, record_name, record, 0600));
  }
  for (size_t which = 0; which < controller_count; ++which) {
    SPACE_TRY(tree.add_hierarchy(static_cast<controller>(which), paths[which]));
  }
  SPACE_TRY(tree.prepare());
  return tree;
}

result<cgroup_tree> cgroup_tree::of_process(pid_t pid) {
  cgroup_tree tree;
  tree.is_v2_ = !cgroup_of("self", "memory");
  tree.work_ = "./";
  for (size_t which = 0; which < (tree.is_v2_ ? 1 : controller_names.size()); ++which) {
    const std::string_view key = tree.is_v2_ ? "" : controller_names.at(which);
    const std::string path = SPACE_TRY(folder_of(key, SPACE_TRY(cgroup_of(concat(pid), key))));
    tree.index_of_.at(which) = which;
    tree.hierarchies_.push_back({path, {}, SPACE_TRY(os::open_at(AT_FDCWD, path, O_PATH))});
  }
  return tree;
}

result<> cgroup_tree::add_hierarchy(controller which, const std::string& path) {
  index_of_[which] = std::ranges::find(hierarchies_, path, &hierarchy::path) - hierarchies_.begin();
  if (index_of_[which] < hierarchies_.size()) return {};
  const std::string above = fs::path(path).parent_path();
  // On v1, systemd gives a delegated unit no cgroup in some hierarchies.
  std::error_code ignored;
  fs::create_directories(above, ignored);
  auto parent = SPACE_TRY(os::open_at(AT_FDCWD, above, O_RDONLY | O_DIRECTORY));
  if (is_v2_) SPACE_TRY(delegate_controllers(parent.get()));
  SPACE_TRY(os::make_folder(AT_FDCWD, path));
  auto base = SPACE_TRY(os::open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY));
  hierarchies_.push_back({path, std::move(parent), std::move(base)});
  return {};
}

result<> cgroup_tree::prepare() const {
  for (const hierarchy& each : hierarchies_) {
    SPACE_TRY(os::make_folder(each.base.get(), "work"));
    SPACE_TRY(os::make_folder(each.base.get(), "guests"));
  }
  // Swapping would make a memory limit a slow-down, for the whole host.
  if (is_v2_) {
    SPACE_TRY(os::write_file(base_of(memory), "cgroup.subtree_control", v2_controllers));
    SPACE_TRY(write(memory, "", "cgroup.subtree_control", v2_controllers));
    if (!read(memory, "", "memory.swap.max").empty()) {
      SPACE_TRY(write(memory, "", "memory.swap.max", "0"));
    }
  } else {
    SPACE_TRY(write(memory, "", "memory.swappiness", "0"));
    // v1 patches the kernel's code on every core when the first cgroup freezes and the last thaws.
    SPACE_TRY(os::make_folder(base_of(freezer), "frozen"));
    SPACE_TRY(os::write_file(base_of(freezer), "frozen/freezer.state", "FROZEN"));
  }
  // All workloads together must leave the host some process ids.
  const uint64_t of_host = std::min(kernel_setting("/proc/sys/kernel/pid_max"),
                                    kernel_setting("/proc/sys/kernel/threads-max"));
  return write(pids, "", "pids.max", concat(of_host * 3 / 4));
}

void cgroup_tree::remove_if_empty() const {
  if (const auto left = list(); !left || !left->empty()) return;
  for (const hierarchy& each : hierarchies_) {
    for (const char* name : {"work", "guests", "frozen"})
      std::ignore = remove_cgroup(each.base.get(), name);
    std::ignore = remove_cgroup(each.parent.get(), fs::path(each.path).filename());
  }
}

std::string cgroup_tree::read(controller which, const std::string& id, const char* file) const {
  return os::read_file(base_of(which), concat(work_, id, '/', file)).value_or("");
}

result<> cgroup_tree::write(controller which, const std::string& id, const char* file,
                            const std::string& value) const {
  return os::write_file(base_of(which), concat("work/", id, '/', file), value);
}

// guests/ID is made first and removed last, so that `list` finds whatever a crash left.
result<> cgroup_tree::create(const std::string& id) const {
  SPACE_TRY(os::make_folder(base_of(freezer), "guests/" + id));
  for (const hierarchy& each : hierarchies_)
    SPACE_TRY(os::make_folder(each.base.get(), "work/" + id));
  return {};
}

result<> cgroup_tree::remove(const std::string& id) const {
  for (const hierarchy& each : hierarchies_)
    SPACE_TRY(remove_cgroup(each.base.get(), "work/" + id));
  return remove_cgroup(base_of(freezer), "guests/" + id);
}

result<std::vector<std::string>> cgroup_tree::list() const {
  auto names = SPACE_TRY(os::list_folder(base_of(freezer), "guests"));
  std::erase_if(names, [](const std::string& name) { return !is_hex(name); });
  return names;
}

result<> cgroup_tree::set_extra_memory(const std::string& id, uint64_t bytes) const {
  const auto cgroup = SPACE_TRY(os::open_at(base_of(memory), work_ + id, O_RDONLY | O_DIRECTORY));
  SPACE_SYS(::fsetxattr(cgroup.get(), extra_memory_name, &bytes, sizeof bytes, 0),
            "note the guest's memory");
  return {};
}

result<> cgroup_tree::set_limits(const std::string& id, const pb::Limits& limits) const {
  uint64_t extra = 0;
  if (const auto cgroup = os::open_at(base_of(memory), work_ + id, O_RDONLY | O_DIRECTORY))
    ::fgetxattr(cgroup->get(), extra_memory_name, &extra, sizeof extra);
  SPACE_TRY(write(memory, id, is_v2_ ? "memory.max" : "memory.limit_in_bytes",
                  concat(limits.memory_bytes() + extra)));
  if (!is_v2_) {
    // v1 counts socket buffers apart, and only once they have a limit. That file is deprecated.
    SPACE_TRY(excusing(ENOENT, write(memory, id, "memory.kmem.tcp.limit_in_bytes",
                                     concat(limits.memory_bytes()))));
  }
  SPACE_TRY(write(pids, id, "pids.max", concat(limits.processes() + 1)));  // One is the shepherd.
  if (limits.millicpus() == 0) return {};
  const uint64_t quota_us = limits.millicpus() * cpu_period_us / 1000;
  if (is_v2_) return write(cpu, id, "cpu.max", concat(quota_us, ' ', cpu_period_us));
  // v1 refuses a quota above an ancestor's, which then is the limit.
  return excusing(EINVAL, write(cpu, id, "cpu.cfs_quota_us", concat(quota_us)));
}

result<> cgroup_tree::set_cpu_weight(const std::string& id, uint32_t percent) const {
  percent = std::clamp(percent, 1U, 100U);
  return is_v2_
             ? write(cpu, id, "cpu.weight", concat(percent))
             : write(cpu, id, "cpu.shares", concat(std::lround(percent * v1_shares_per_percent)));
}

uint32_t cgroup_tree::cpu_weight(const std::string& id) const {
  const uint32_t weight =
      to_number<uint32_t>(read(cpu, id, is_v2_ ? "cpu.weight" : "cpu.shares")).value_or(0);
  return is_v2_ ? weight : std::lround(weight / v1_shares_per_percent);
}

bool cgroup_tree::is_frozen(const std::string& id) const {
  return is_v2_ ? table_value(read(freezer, id, "cgroup.events"), "frozen") == 1
                : trim(read(freezer, id, "freezer.state")) == "FROZEN";
}

bool cgroup_tree::is_told_to_freeze(const std::string& id) const {
  return trim(read(freezer, id, is_v2_ ? "cgroup.freeze" : "freezer.self_freezing")) == "1";
}

result<> cgroup_tree::freeze(const std::string& id, bool frozen) const {
  using namespace std::chrono_literals;
  const auto request = [&](bool to_freeze) {
    return is_v2_ ? write(freezer, id, "cgroup.freeze", to_freeze ? "1" : "0")
                  : write(freezer, id, "freezer.state", to_freeze ? "FROZEN" : "THAWED");
  };
  SPACE_TRY(request(frozen));
  const auto give_up_at = std::chrono::steady_clock::now() + 30s;
  for (auto pause = 20us; frozen && !is_frozen(id); pause = std::min(2 * pause, 10'000us)) {
    if (std::chrono::steady_clock::now() > give_up_at) {
      SPACE_TRY(request(false));
      return fail(code::INTERNAL, "cannot freeze the sandbox: a process is stuck in the kernel");
    }
    std::this_thread::sleep_for(pause);
    SPACE_TRY(request(true));  // v1 can miss a process that was waking just then.
  }
  return {};
}

result<std::vector<os::unique_fd>> cgroup_tree::doors_to_work(const std::string& id) const {
  std::vector<os::unique_fd> doors;
  doors.reserve(hierarchies_.size());
  for (const hierarchy& each : hierarchies_) {
    doors.push_back(SPACE_TRY(os::open_at(each.base.get(), concat("work/", id, door()), O_WRONLY)));
  }
  return doors;
}

result<std::vector<os::unique_fd>> cgroup_tree::doors_to_guest(const std::string& id) const {
  std::vector<os::unique_fd> doors;
  doors.reserve(hierarchies_.size());
  for (const hierarchy& each : hierarchies_) {
    // One cgroup for each guest is enough to find it by. Elsewhere they share.
    const std::string cgroup = each.base.get() == base_of(freezer) ? "guests/" + id : "guests";
    doors.push_back(SPACE_TRY(os::open_at(each.base.get(), cgroup + door(), O_WRONLY)));
  }
  return doors;
}

result<> pass_through(const std::vector<os::unique_fd>& doors, pid_t pid) {
  const std::string number = concat(pid);
  for (const os::unique_fd& door : doors)
    SPACE_SYS(::write(door.get(), number.data(), number.size()), "join a cgroup");
  return {};
}

std::pair<std::string, std::string> cgroup_tree::freezer_paths(const std::string& id) const {
  const std::string& base = hierarchies_[index_of_[freezer]].path;
  return {concat(base, "/work/", id), concat(base, "/guests/", id)};
}

std::vector<pid_t> cgroup_tree::guest_processes(const std::string& id) const {
  return processes_in(base_of(freezer), "guests/" + id);
}

std::vector<pid_t> cgroup_tree::work_processes(const std::string& id) const {
  return processes_in(base_of(freezer), work_ + id);
}

pb::Activity cgroup_tree::find_activity(const std::string& id, pid_t guest) const {
  pb::Activity found;
  const std::vector<pid_t> working = work_processes(id);
  found.set_has_processes(std::ranges::any_of(working, [&](pid_t pid) {
    const process_status status(pid);
    if (pid == guest || status.name().empty()) return false;
    // A command has its shepherd's name until a moment after it counts as started.
    return status.name() != guest_contract::shepherd_name ||
           (status.parent() != guest && std::ranges::count(working, status.parent()) > 0);
  }));
  found.set_has_shared_memory(table_value(read(memory, id, "memory.stat"), "shmem").value_or(0) >
                              0);
  return found;
}

pb::Usage cgroup_tree::measure(const std::string& id) const {
  const std::string statistics = read(memory, id, "memory.stat");
  const auto statistic = [&](const char* name) {
    return table_value(statistics, concat(is_v2_ ? "" : "total_", name)).value_or(0);
  };
  const uint64_t cache =
      statistic("active_file") + statistic("inactive_file") + statistic("slab_reclaimable");
  const uint64_t charged =
      to_number(read(memory, id, is_v2_ ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
  pb::Usage usage;
  usage.set_memory_bytes(charged - std::min(charged, cache));
  usage.set_cpu_us(cpu_time_us(id));
  usage.set_processes(to_number<uint32_t>(read(pids, id, "pids.current")).value_or(0));
  return usage;
}

uint64_t cgroup_tree::cpu_time_us(const std::string& id) const {
  return is_v2_ ? table_value(read(cpu, id, "cpu.stat"), "usage_usec").value_or(0)
                : to_number(read(cpuacct, id, "cpuacct.usage")).value_or(0) / 1000;
}

uint64_t cgroup_tree::unwritten_bytes(const std::string& id) const {
  return table_value(read(memory, id, "memory.stat"), is_v2_ ? "file_dirty" : "dirty").value_or(0);
}

uint64_t cgroup_tree::oom_kills(const std::string& id) const {
  return table_value(read(memory, id, is_v2_ ? "memory.events" : "memory.oom_control"), "oom_kill")
      .value_or(0);
}

uint64_t cgroup_tree::peak_memory(const std::string& id) const {
  return to_number(read(memory, id, is_v2_ ? "memory.peak" : "memory.max_usage_in_bytes"))
      .value_or(0);
}

uint64_t cgroup_tree::outer_memory_limit() const {
  uint64_t limit = std::numeric_limits<uint64_t>::max();
  const char* file = is_v2_ ? "memory.max" : "memory.limit_in_bytes";
  for (fs::path folder = hierarchies_[index_of_[memory]].path; os::exists(AT_FDCWD, folder / file);
       folder = folder.parent_path()) {
    const auto set = to_number(os::read_file(AT_FDCWD, folder / file).value_or(""));
    limit = std::min(limit, set.value_or(limit));
  }
  return limit;
}

std::vector<cgroup_tree::view> cgroup_tree::views() const {
  if (is_v2_) return {{base_of(memory), ""}};
  return {{base_of(memory), "memory"}, {base_of(cpu), "cpu"}, {base_of(cpuacct), "cpuacct"}};
}

}  // namespace space::launcher
