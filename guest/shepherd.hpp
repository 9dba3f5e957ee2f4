// A shepherd is the parent of one command at a time. As a subreaper it inherits whatever the
// command orphans, so the command's tree stays known however it detaches. It lives within the
// workload's limits, so that the guest itself need not, and is used again once it has no children.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "guest/launch.hpp"
#include "runtime/os/fd.hpp"

namespace space::guest {

struct shepherd_report {
  enum class kind : char {
    forked,   // `pid` is about to exec
    running,  // it has; sent only if `is_reported_as_running`
    ended,    // `exit` says how
    idle,     // no descendant is left
    gone,     // the workload killed the shepherd; the guest inherits its children
  };
  kind what = kind::gone;
  pid_t pid = 0;
  pb::Exit exit;
};

/// The guest's handle. Dropping it ends an idle shepherd. No call blocks.
class shepherd {
 public:
  static result<std::unique_ptr<shepherd>> spawn(std::span<const int> cgroup_files);

  shepherd(pid_t pid, os::unique_fd socket) : pid_(pid), socket_(std::move(socket)) {}

  pid_t pid() const { return pid_; }
  int fd() const { return socket_.get(); }

  result<> run(const pb::Exec& request, const standard_fds& fds) const;
  std::optional<shepherd_report> next_report() const;

 private:
  pid_t pid_;
  os::unique_fd socket_;
};

/// The shepherd's own life. Its socket to the guest is descriptor 3.
[[noreturn]] void shepherd_main();

/// From the si_code and si_status of waitid.
pb::Exit exit_of_child(int how, int status);

/// Only where somebody waits to hear whether its program could start.
inline bool is_reported_as_running(const pb::Exec& request) {
  return request.detach() || request.awaits_pid();
}

}  // namespace space::guest
