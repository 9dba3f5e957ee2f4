#pragma once

#include <functional>

#include "runtime/os/confinement.hpp"

namespace space::launcher {

/// While it lives, the process acts as the host user `id` and keeps its capabilities. What it
/// creates belongs to that user, and counts against that user's limits.
class acting_as {
 public:
  explicit acting_as(uid_t id);
  ~acting_as();
  acting_as(const acting_as&) = delete;
  acting_as& operator=(const acting_as&) = delete;
};

/// A process in new user, PID, mount, network, IPC and UTS namespaces. It waits until the launcher
/// has made its root filesystem, which needs the user namespace. Dropping this kills it.
class confined_child {
 public:
  /// Runs in the child, as root of its namespaces. It returns what `finish` will, or execs.
  using body = std::function<result<std::string>(os::unique_fd root_mount)>;

  /// A child that `borrows_memory` starts faster. It runs only within `finish`, and must exec with
  /// nothing allocated, since that would stay allocated here.
  confined_child(body work, bool borrows_memory)
      : work_(std::move(work)), borrows_memory_(borrows_memory) {}
  ~confined_child();
  confined_child(const confined_child&) = delete;
  confined_child& operator=(const confined_child&) = delete;

  /// Ids 0 to 65535 inside are those from `first_host_id` outside.
  result<> start(uid_t first_host_id);

  int pidfd() const { return pidfd_.get(); }
  int user_namespace() const { return user_namespace_.get(); }

  /// Lets it go on, and waits until it has returned or exec'd.
  result<std::string> finish(int root_mount);

  /// Leaves it running.
  void release() { pidfd_.reset(); }

 private:
  static int child_main(void* self);
  result<std::string> run_body();

  body work_;
  bool borrows_memory_;
  os::unique_fd socket_;
  int child_socket_ = -1;
  os::unique_fd pidfd_;
  os::unique_fd user_namespace_;
};

/// Kills a process and waits for its end.
result<> kill_and_wait(int pidfd, const std::function<void()>& after_signal = {});

}  // namespace space::launcher
