#include "guest/container_entry.hpp"

#include <sys/mount.h>
#include <sys/stat.h>

#include "messages/guest_contract.hpp"
#include "runtime/os/confinement.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"

namespace space::guest {
namespace {

/// An engine mounts files of its own over the image's, and Docker lays empty ones between.
void restore_fixtures() {
  for (const auto& [path, text] : guest_contract::fixtures) {
    ::umount2(concat('/', path).c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
    const auto file =
        os::open_at(AT_FDCWD, concat('/', path), O_WRONLY | O_NONBLOCK, 0, RESOLVE_NO_SYMLINKS);
    struct stat status{};
    if (file && ::fstat(file->get(), &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_size == 0)
      std::ignore = os::write_all(file->get(), text);
  }
}

result<> follow_orders(int door) {
  os::confinement plan{
      SPACE_TRY(os::receive_packet(door)).data, SPACE_TRY(os::receive_packet(door)).data, {}};
  os::packet last = SPACE_TRY(os::receive_packet(door));
  plan.filter = last.data;
  restore_fixtures();
  // So that no device can be swapped for a link. An old engine may refuse the call.
  mount_attr read_only{.attr_set = MOUNT_ATTR_RDONLY};
  ::mount_setattr(AT_FDCWD, "/dev", 0, &read_only, sizeof read_only);
  return os::become_guest(plan, std::move(last.descriptors.at(0)), {});
}

}  // namespace

result<> enter_container() {
  const auto connected = SPACE_TRY(os::connect_to(guest_contract::door_path, SOCK_SEQPACKET));
  const auto door =
      SPACE_FD(::fcntl(connected.get(), F_DUPFD_CLOEXEC, os::first_reserved_fd), "copy a socket");
  result<> entered = follow_orders(door.get());
  std::ignore = os::send_packet(door.get(), entered.error().message);
  return entered;
}

result<> show_root() {
  const auto door = SPACE_TRY(os::connect_to(guest_contract::door_path, SOCK_SEQPACKET));
  const auto root = SPACE_FD(::open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE), "copy the root's mount");
  return os::send_packet(door.get(), "", std::array{root.get()});
}

}  // namespace space::guest
