#include "runtime/storage/loop_device.hpp"

#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <optional>

#include "runtime/os/files.hpp"

namespace space::storage {
namespace {

result<loop_device> open_device(const std::string& name) {
  const std::string path = "/dev/" + name;
  return loop_device{path, SPACE_TRY(os::open_at(AT_FDCWD, path, O_RDWR))};
}

result<std::optional<loop_device>> find_attached(int file) {
  struct stat wanted{};
  SPACE_SYS(::fstat(file, &wanted), "inspect the pool's file");
  for (const std::string& name : SPACE_TRY(os::list_folder(AT_FDCWD, "/sys/block"))) {
    if (!os::exists(AT_FDCWD, concat("/sys/block/", name, "/loop"))) continue;
    // Asking an open device settles it: it cannot free itself while we hold it.
    const auto probe = os::open_at(AT_FDCWD, "/dev/" + name, O_RDONLY);
    if (!probe && probe.error().system_error == ENXIO) continue;
    if (!probe) return within(probe.error(), "look for the pool's loop device");
    loop_info64 status{};
    if (::ioctl(probe->get(), LOOP_GET_STATUS64, &status) == 0 &&
        status.lo_device == wanted.st_dev && status.lo_inode == wanted.st_ino) {
      return SPACE_TRY(open_device(name));
    }
  }
  return std::nullopt;
}

}  // namespace

result<loop_device> loop_device_for(int file) {
  if (auto attached = SPACE_TRY(find_attached(file))) return std::move(*attached);
  const auto control = SPACE_TRY(os::open_at(AT_FDCWD, "/dev/loop-control", O_RDWR));
  // Direct I/O keeps each page out of the host's cache, where it would stand a second time.
  const loop_config config{.fd = static_cast<uint32_t>(file),
                           .block_size = 4096,
                           .info = {.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO}};
  constexpr int max_attempts = 100;  // Another program can take the free device first.
  for (int attempt = 1;; ++attempt) {
    const int number = SPACE_SYS(::ioctl(control.get(), LOOP_CTL_GET_FREE), "find a loop device");
    loop_device device = SPACE_TRY(open_device(concat("loop", number)));
    if (::ioctl(device.fd.get(), LOOP_CONFIGURE, &config) == 0) return device;
    if (errno != EBUSY || attempt == max_attempts) return os::fail_errno("attach ", device.path);
  }
}

result<> follow_file_size(int device) {
  SPACE_SYS(::ioctl(device, LOOP_SET_CAPACITY), "resize the loop device");
  return {};
}

}  // namespace space::storage
