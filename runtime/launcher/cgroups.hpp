// Limits through cgroups. All that differs between v1 and v2 is here.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "messages/launcher.pb.h"
#include "runtime/os/fd.hpp"

namespace space::launcher {

/// The node's cgroups, in every hierarchy that it uses:
///
///     space-RANDOM/work/ID      a sandbox's workload, with its limits
///     space-RANDOM/guests/ID    its guest, outside them
///     space-RANDOM/frozen       on v1: empty and always frozen, which makes freezing others quick
///
/// Changing them needs root. Anyone may measure them, and that is quick.
class cgroup_tree {
 public:
  /// Makes the tree beneath `parent`, or beneath the caller's own cgroup if that is empty. Where
  /// the last spaced left one, as recorded in the state folder, that one is used.
  static result<cgroup_tree> open(int state_folder, const std::string& parent);

  /// Only for measuring the cgroup of a process that others have started, as the empty `id`.
  static result<cgroup_tree> of_process(pid_t pid);

  /// Removes the tree if no sandbox is left in it.
  void remove_if_empty() const;

  bool is_v2() const { return is_v2_; }

  result<> create(const std::string& id) const;
  result<> set_limits(const std::string& id, const pb::Limits& limits) const;
  /// From now on `set_limits` adds this, for memory that is charged to the workload but not its
  /// own.
  result<> set_extra_memory(const std::string& id, uint64_t bytes) const;
  /// In percent of the weight that it started with, which is also the most.
  result<> set_cpu_weight(const std::string& id, uint32_t percent) const;
  uint32_t cpu_weight(const std::string& id) const;
  /// Returns once every process stands still.
  result<> freeze(const std::string& id, bool frozen) const;
  bool is_frozen(const std::string& id) const;
  /// Also while a process that has just joined is still coming to a halt.
  bool is_told_to_freeze(const std::string& id) const;
  result<> remove(const std::string& id) const;
  result<std::vector<std::string>> list() const;

  /// A process joins by writing "0" to each of these.
  result<std::vector<os::unique_fd>> doors_to_work(const std::string& id) const;
  result<std::vector<os::unique_fd>> doors_to_guest(const std::string& id) const;

  /// Where the host has a sandbox's two cgroups in the freezer's hierarchy: work/ID, then
  /// guests/ID.
  std::pair<std::string, std::string> freezer_paths(const std::string& id) const;

  std::vector<pid_t> guest_processes(const std::string& id) const;
  std::vector<pid_t> work_processes(const std::string& id) const;

  /// What would be lost with a sandbox.
  pb::Activity find_activity(const std::string& id, pid_t guest = 0) const;

  /// Of one sandbox, or of all for an empty `id`. Memory leaves out the page cache.
  pb::Usage measure(const std::string& id) const;
  uint64_t cpu_time_us(const std::string& id) const;
  uint64_t unwritten_bytes(const std::string& id) const;
  uint64_t oom_kills(const std::string& id) const;
  uint64_t peak_memory(const std::string& id) const;

  /// The tightest memory limit above the tree, if there is one.
  uint64_t outer_memory_limit() const;

  /// A folder of work/ID cgroups, and where under /sys/fs/cgroup a runtime looks for its own.
  struct view {
    int folder;
    std::string name;
  };
  std::vector<view> views() const;

 private:
  enum controller : uint8_t { memory, pids, cpu, cpuacct, freezer, controller_count };

  struct hierarchy {
    std::string path;  // Of space-RANDOM.
    os::unique_fd parent;
    os::unique_fd base;
  };

  result<> add_hierarchy(controller which, const std::string& path);
  result<> prepare() const;
  int base_of(controller which) const { return hierarchies_[index_of_[which]].base.get(); }
  std::string read(controller which, const std::string& id, const char* file) const;
  result<> write(controller which, const std::string& id, const char* file,
                 const std::string& value) const;
  const char* door() const { return is_v2_ ? "/cgroup.procs" : "/tasks"; }

  bool is_v2_ = false;
  const char* work_ = "work/";
  std::vector<hierarchy> hierarchies_;
  std::array<size_t, controller_count> index_of_{};
};

/// Moves a process with one thread into the cgroups behind `doors`. Zero is the caller.
result<> pass_through(const std::vector<os::unique_fd>& doors, pid_t pid = 0);

}  // namespace space::launcher
