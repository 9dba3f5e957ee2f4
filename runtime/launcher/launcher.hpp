// The launcher is the only part of spaced that keeps root. It has one thread, so it may fork.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "messages/launcher.pb.h"
#include "runtime/launcher/cgroups.hpp"
#include "runtime/launcher/host_paths.hpp"

namespace space::launcher {

struct settings {
  int state_folder;
  uid_t first_id;
  uint64_t headroom_bytes;
  std::string guest_binary;
  host_paths paths;
};

/// spaced's handle on it. Any thread may call, and calls block.
class handle {
 public:
  /// Forks it and waits until the pool is mounted. Call this before any thread has started.
  /// `only_ours` is closed in the launcher.
  static result<std::unique_ptr<handle>> start(const settings& with, const cgroup_tree& cgroups,
                                               int only_ours);

  handle(pid_t pid, os::unique_fd control) : pid_(pid), control_(std::move(control)) {}

  /// Waits for it to end. Sandboxes live on.
  ~handle();
  handle(const handle&) = delete;
  handle& operator=(const handle&) = delete;

  struct answer {
    pb::LauncherReply reply;
    os::unique_fd socket;
  };
  result<answer> call(const pb::LauncherRequest& request, int descriptor = -1);

  /// Becomes readable if the launcher dies.
  int lifeline() const { return control_.get(); }

 private:
  result<os::unique_fd> take_lane();

  pid_t pid_;
  os::unique_fd control_;
  std::mutex mutex_;
  std::vector<os::unique_fd> idle_lanes_;
};

}  // namespace space::launcher
