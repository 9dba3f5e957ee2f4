#pragma once

#include "runtime/machine/inner_sandbox.hpp"
#include "runtime/os/tunnels.hpp"

namespace space::machine {

/// One connection from the node: serves its requests.
class agent {
 public:
  agent(os::unique_fd channel, inner_sandbox& sandbox)
      : link_(std::move(channel), multiplexer::role::acceptor), sandbox_(sandbox) {
    link_.use_plain_io();
  }

  void advance(os::poll_set& waits);
  bool is_closed() const { return is_closed_; }

 private:
  void receive();
  result<> open(uint32_t stream, const pb::MachineRequest& request);
  void on_guest_output(std::vector<os::unique_fd> passed);
  void report_usage();

  os::link link_;
  os::tunnels tunnels_{link_};
  inner_sandbox& sandbox_;
  std::map<uint64_t, os::unique_fd> passed_;  // By cookie, and so oldest first.
  uint32_t watcher_ = 0;
  os::clock::time_point next_report_;
  uint64_t reported_oom_kills_ = 0;
  bool is_closed_ = false;
};

}  // namespace space::machine
