#include "runtime/storage/disk_image.hpp"

#include "runtime/os/mounts.hpp"  // Before the kernel's headers, which it would clash with.

#include <linux/btrfs.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>

#include "runtime/os/files.hpp"
#include "runtime/os/program.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"
#include "runtime/storage/loop_device.hpp"

namespace space::storage {
namespace {

constexpr uint64_t smallest_image = 256 * mebibyte;
constexpr uint64_t size_step = 64 * mebibyte;

uint64_t round_down(uint64_t size) { return size / size_step * size_step; }

/// Never more than half of what the host has left.
result<uint64_t> affordable(int file, uint64_t wanted) {
  struct statvfs host{};
  SPACE_SYS(::fstatvfs(file, &host), "measure the host's disk");
  return round_down(std::min<uint64_t>(wanted, host.f_bavail * host.f_frsize / 2));
}

result<> run_mkfs(int file) {
  os::pipe_ends messages = SPACE_TRY(os::make_pipe());
  const auto mkfs =
      os::start_program({"mkfs.btrfs", "--quiet", "--nodiscard", "--metadata", "single",
                         "--sectorsize", "4096", concat("/proc/", ::getpid(), "/fd/", file)},
                        {.output = messages.write.get(), .errors = messages.write.get()});
  if (!mkfs) return within(mkfs.error(), "run mkfs.btrfs (from btrfs-progs)");
  messages.write.reset();
  const std::string said = os::read_all(messages.read.get(), mebibyte).value_or("");
  const int status = SPACE_TRY(os::await_program(*mkfs));
  if (status != 0) return fail(code::INTERNAL, "mkfs.btrfs failed: ", trim(said));
  return {};
}

/// The name appears only once the filesystem is whole.
result<> create_image(int folder, const std::string& name, uint64_t headroom) {
  const std::string draft = name + ".new";
  const auto file = SPACE_TRY(os::open_at(folder, draft, O_RDWR | O_CREAT | O_TRUNC, 0600));
  const int no_copy_on_write =
      FS_NOCOW_FL;  // Or, on a btrfs host, allocating would reserve nothing.
  ::ioctl(file.get(), FS_IOC_SETFLAGS, &no_copy_on_write);
  const uint64_t size = SPACE_TRY(affordable(file.get(), std::max(headroom, smallest_image)));
  if (size < smallest_image) {
    return fail(code::LIMIT, "the disk needs at least ", format_size(2 * smallest_image), " free");
  }
  SPACE_SYS(::ftruncate(file.get(), static_cast<off_t>(size)), "size the file");
  SPACE_TRY(run_mkfs(file.get()));
  SPACE_SYS(::fsync(file.get()), "flush the file");
  SPACE_SYS(::renameat(folder, draft.c_str(), folder, name.c_str()), "rename the file");
  SPACE_SYS(::fsync(folder), "flush the state folder");
  return {};
}

// A discard would punch a hole in the file.
result<os::unique_fd> mount_image(const std::string& device) {
  auto mount = os::new_mount("btrfs", {"source=" + device, "nodiscard"},
                             MOUNT_ATTR_NOATIME | MOUNT_ATTR_NODEV);
  if (!mount && mount.error().system_error == EINVAL) {
    mount.error().message +=
        "; it is damaged, or needs a newer kernel, as a pool made on Linux 6.7 or later does: see "
        "dmesg";
  }
  return mount;
}

/// `bytes_used` counts whole chunks, which btrfs takes as soon as a write is buffered.
result<btrfs_ioctl_dev_info_args> device_use(int root) {
  btrfs_ioctl_dev_info_args device{.devid = 1};
  SPACE_SYS(::ioctl(root, BTRFS_IOC_DEV_INFO, &device), "measure the pool");
  return device;
}

}  // namespace

result<disk_image> disk_image::open(int folder, const std::string& name, uint64_t headroom) {
  if (!os::exists(folder, name)) SPACE_TRY(create_image(folder, name, headroom));
  disk_image image;
  image.headroom_ = headroom;
  // Not the descriptor that the loop device gets, which would hold the lock for good.
  image.lock_ = SPACE_TRY(os::open_at(folder, name, O_RDONLY));
  SPACE_SYS(::flock(image.lock_.get(), LOCK_EX), "lock the file");
  image.file_ = SPACE_TRY(os::open_at(folder, name, O_RDWR));
  // A copy or a backup of the file may have come back with holes.
  const off_t size = SPACE_SYS(::lseek(image.file_.get(), 0, SEEK_END), "measure the file");
  SPACE_SYS(::fallocate(image.file_.get(), 0, 0, size), "reserve ", format_size(size));

  loop_device loop = SPACE_TRY(loop_device_for(image.file_.get()));
  image.device_ = std::move(loop.fd);
  image.mount_ = SPACE_TRY(mount_image(loop.path));
  image.root_ = SPACE_TRY(os::open_at(image.mount(), ".", O_RDONLY | O_DIRECTORY));
  return image;
}

result<disk_image> disk_image::of_mount(os::unique_fd mount) {
  disk_image image;
  image.mount_ = std::move(mount);
  image.root_ = SPACE_TRY(os::open_at(image.mount(), ".", O_RDONLY | O_DIRECTORY));
  return image;
}

result<> disk_image::keep_headroom(bool may_shrink) const {
  const auto device = SPACE_TRY(device_use(root()));
  const uint64_t spare = device.total_bytes - device.bytes_used;
  if (spare < headroom_ * 7 / 8) {
    const uint64_t step = SPACE_TRY(affordable(file_.get(), headroom_ - spare));
    if (step == 0) return {};
    SPACE_TRY(resize_file(device.total_bytes + step));
    return resize_filesystem(device.total_bytes + step);
  }
  if (may_shrink && spare > headroom_ + gibibyte) {
    const uint64_t size = round_down(device.bytes_used + headroom_) + smallest_image;
    SPACE_TRY(resize_filesystem(size));
    SPACE_SYS(::syncfs(root()), "flush the pool");
    return resize_file(size);
  }
  return {};
}

result<> disk_image::resize_file(uint64_t size) const {
  SPACE_SYS(::fallocate(file_.get(), 0, 0, static_cast<off_t>(size)), "reserve ",
            format_size(size));
  SPACE_SYS(::ftruncate(file_.get(), static_cast<off_t>(size)), "resize the pool's file");
  SPACE_SYS(::fsync(file_.get()), "flush the pool's file");
  return follow_file_size(device_.get());
}

result<> disk_image::resize_filesystem(uint64_t size) const {
  btrfs_ioctl_vol_args request{};
  std::to_string(size).copy(request.name, BTRFS_PATH_NAME_MAX);
  SPACE_SYS(::ioctl(root(), BTRFS_IOC_RESIZE, &request), "resize the pool");
  return {};
}

result<bool> disk_image::is_nearly_full() const {
  const auto device = SPACE_TRY(device_use(root()));
  return device.total_bytes - device.bytes_used < headroom_ / 2;
}

result<pb::StorageUse> disk_image::use() const {
  struct statvfs pool{};
  SPACE_SYS(::fstatvfs(root(), &pool), "measure the pool");
  pb::StorageUse measured;
  measured.set_used_bytes((pool.f_blocks - pool.f_bfree) * pool.f_frsize);
  measured.set_reserved_bytes(pool.f_blocks * pool.f_frsize);
  measured.set_free_bytes(pool.f_bavail * pool.f_frsize);
  return measured;
}

}  // namespace space::storage
