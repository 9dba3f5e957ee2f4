#include "runtime/machine/node_port.hpp"

#include <sys/socket.h>
//
#include <linux/vm_sockets.h>

#include <thread>

#include "messages/machine_contract.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/marks.hpp"

namespace space::machine {
namespace {

using namespace std::chrono_literals;

/// Ports appear a moment after their device.
result<os::unique_fd> open_serial(const std::string& device, int number) {
  const std::string path =
      concat("/dev/vport", device.substr(std::string_view("virtio").size()), 'p', number);
  for (int attempt = 0; attempt < 5000 && !os::exists(AT_FDCWD, path); ++attempt)
    std::this_thread::sleep_for(1ms);
  return os::open_at(AT_FDCWD, path, O_RDWR | O_NONBLOCK);
}

}  // namespace

result<node_port> node_port::open() {
  node_port port;
  for (const std::string& name :
       SPACE_TRY(os::list_folder(AT_FDCWD, "/sys/bus/virtio/drivers/virtio_console"))) {
    if (!name.starts_with("virtio")) continue;
    port.serial_ = SPACE_TRY(open_serial(name, 1));
    port.listener_ = SPACE_TRY(open_serial(name, 2));
    return port;
  }
  const sockaddr_vm place{
      .svm_family = AF_VSOCK, .svm_port = machine_contract::vsock_port, .svm_cid = VMADDR_CID_ANY};
  port.listener_ =
      SPACE_FD(::socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "create a vsock");
  SPACE_SYS(::bind(port.listener_.get(), reinterpret_cast<const sockaddr*>(&place), sizeof place),
            "bind the vsock");
  SPACE_SYS(::listen(port.listener_.get(), 4), "listen on the vsock");
  return port;
}

void node_port::advance(os::poll_set& waits, std::function<void(os::unique_fd)> on_connection) {
  // A serial port with nobody at its other end is always "readable".
  if (std::exchange(node_is_away_, false)) return waits.wake_by(os::clock::now() + 5ms);
  waits.watch(listener_.get(), POLLIN, [this, on_connection = std::move(on_connection)] {
    os::unique_fd channel = serial_ ? accept_serial()
                                    : os::unique_fd(::accept4(listener_.get(), nullptr, nullptr,
                                                              SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (channel) on_connection(std::move(channel));
  });
}

os::unique_fd node_port::accept_serial() {
  std::string mark(machine_contract::mark_bytes, '\0');
  const ssize_t count = ::read(listener_.get(), mark.data(), mark.size());
  node_is_away_ = count == 0;
  if (count != std::ssize(mark) || !os::send_mark(serial_.get(), mark, 5s) ||
      !os::skip_to_mark(serial_.get(), mark, 5s))
    return {};
  return os::unique_fd(::fcntl(serial_.get(), F_DUPFD_CLOEXEC, 0));
}

}  // namespace space::machine
