#pragma once

#include <memory>

#include "messages/machine.pb.h"
#include "runtime/launcher/host.hpp"

namespace space::machine {

/// The native sandbox within a machine, whose disk is a pool with that one volume. Calls block.
class inner_sandbox {
 public:
  static result<std::unique_ptr<inner_sandbox>> open();

  /// For the requests that are not tunnels.
  result<pb::MachineReply> carry_out(const pb::MachineRequest& request);

  result<os::unique_fd> connect() const;

  /// Returns the output of a reader that runs on in the background.
  result<os::unique_fd> start_reader(pb::ReadFiles request);

  pb::Usage measure() const;
  uint64_t oom_kills() const;

 private:
  /// Also enters the launcher's root.
  result<> attach_disks(bool with_second);
  result<> set_limits(const pb::Limits& limits);
  result<> wake(const pb::WakeMachine& request);
  result<> await_reader();

  launcher::cgroup_tree cgroups_;
  os::confinement confinement_;
  std::optional<launcher::host> here_;
  os::unique_fd entropy_;
  os::unique_fd second_disk_;
  os::unique_fd reader_report_;
  bool has_started_ = false;
  std::string machine_id_;
  std::string limits_;  // A pb::Limits.
};

}  // namespace space::machine
