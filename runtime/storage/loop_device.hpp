#pragma once

#include <string>

#include "runtime/os/fd.hpp"

namespace space::storage {

/// It frees itself when its last descriptor and mount have gone.
struct loop_device {
  std::string path;
  os::unique_fd fd;
};

/// The device that `file` already has, since running sandboxes keep it, or else a new one. Two
/// devices for one file would corrupt it, so the caller holds a lock on the file.
result<loop_device> loop_device_for(int file);

result<> follow_file_size(int device);

}  // namespace space::storage
