#pragma once

#include <string>

#include "messages/launcher.pb.h"
#include "runtime/os/fd.hpp"

namespace space::storage {

/// A btrfs filesystem in a loop-mounted file. Needs root, and every call blocks.
///
/// btrfs turns read-only when its device fails a write, as a sparse file on a full disk would. So
/// the file is always fully allocated, and grows ahead of use instead.
class disk_image {
 public:
  /// Makes the file if it is missing. Waits until no other launcher uses it.
  static result<disk_image> open(int folder, const std::string& name, uint64_t headroom);

  /// For a filesystem that is already mounted, and is never resized.
  static result<disk_image> of_mount(os::unique_fd mount);

  /// Detached, until the caller attaches it.
  int mount() const { return mount_.get(); }

  /// The filesystem's top folder.
  int root() const { return root_.get(); }

  /// Grows towards the headroom as far as the host's disk allows, or gives back a surplus.
  result<> keep_headroom(bool may_shrink) const;

  result<bool> is_nearly_full() const;
  result<pb::StorageUse> use() const;

 private:
  result<> resize_file(uint64_t size) const;
  result<> resize_filesystem(uint64_t size) const;

  uint64_t headroom_ = 0;
  os::unique_fd lock_;
  os::unique_fd file_;
  os::unique_fd device_;
  os::unique_fd mount_;
  os::unique_fd root_;
};

}  // namespace space::storage
