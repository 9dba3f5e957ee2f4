#pragma once

#include <string>

namespace space::launcher {

/// Paths on the host, settled as root at the start. What is missing is empty.
struct machine_tools {
  std::string firecracker;
  std::string jailer;
  std::string qemu;
  std::string image;       // The folder of the guest image.
  std::string jail_point;  // Any folder of root's, over which a jail is put together unseen.
};

}  // namespace space::launcher
