#pragma once

#include "runtime/os/fd.hpp"
#include "runtime/os/poll_set.hpp"

namespace space::machine {

/// Where the node connects, over vsock or virtio-serial: see messages/machine_contract.hpp.
class node_port {
 public:
  static result<node_port> open();

  void advance(os::poll_set& waits, std::function<void(os::unique_fd)> on_connection);

 private:
  os::unique_fd accept_serial();

  os::unique_fd listener_;  // Or the serial port that takes marks.
  os::unique_fd serial_;
  bool node_is_away_ = false;
};

}  // namespace space::machine
