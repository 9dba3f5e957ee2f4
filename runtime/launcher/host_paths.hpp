#pragma once

#include <string>

namespace space::launcher {

/// Paths on the host, settled as root at the start. What is missing is empty.
struct host_paths {
  std::string criu;
  std::string docker_socket;
  std::string firecracker;
  std::string jailer;
  std::string qemu;
  std::string image;       // The folder of the guest image.
  std::string jail_point;  // Any folder of root's, over which a jail is put together unseen.
};

}  // namespace space::launcher
