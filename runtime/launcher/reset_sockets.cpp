#include "runtime/launcher/reset_sockets.hpp"

#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <map>

#include "runtime/launcher/process_status.hpp"
#include "runtime/os/tcp.hpp"

namespace space::launcher {
namespace {

result<os::unique_fd> borrow(pid_t pid, int fd) {
  const auto process = SPACE_FD(::syscall(SYS_pidfd_open, pid, 0), "find a process");
  return SPACE_FD(::syscall(SYS_pidfd_getfd, process.get(), fd, 0), "reach a process's socket");
}

bool was_reset(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  pollfd failed{socket, 0, 0};
  return ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
         info.tcpi_state == TCP_CLOSE && ::poll(&failed, 1, 0) == 1 &&
         (failed.revents & POLLERR) != 0;
}

/// To dissolve a connection leaves ECONNRESET in the socket, so it is given one to dissolve.
result<> reset(int socket) {
  const sockaddr nowhere{AF_UNSPEC, {}};
  SPACE_SYS(::connect(socket, &nowhere, sizeof nowhere), "dissolve a connection");
  sockaddr_storage storage{};
  auto* place = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  SPACE_SYS(::getsockname(socket, place, &size), "inspect a socket");
  // With no bind, it listens on every address, and to connect to that reaches loopback.
  const auto listener =
      SPACE_FD(::socket(place->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "create a socket");
  SPACE_SYS(::listen(listener.get(), 1), "listen");
  SPACE_SYS(::getsockname(listener.get(), place, &size), "inspect a socket");
  std::ignore = ::connect(socket, place, size);  // If it fails, a read still gives ENOTCONN.
  SPACE_SYS(::connect(socket, &nowhere, sizeof nowhere), "dissolve a connection");
  return {};
}

}  // namespace

void note_reset_sockets(std::span<const pid_t> processes, pb::criu::Manifest& manifest) {
  for (const pid_t pid : processes) {
    const std::string folder = concat("/proc/", pid, "/fd/");
    for (const std::string& name :
         os::list_folder(AT_FDCWD, folder).value_or(std::vector<std::string>())) {
      struct stat status{};
      if (::stat((folder + name).c_str(), &status) != 0 || !S_ISSOCK(status.st_mode)) continue;
      const int fd = to_number<int>(name).value_or(-1);
      const auto socket = borrow(pid, fd);
      if (!socket || !was_reset(socket->get())) continue;
      pb::criu::Manifest::Descriptor& noted = *manifest.add_reset_sockets();
      noted.set_pid(process_status(pid).pid_in_sandbox());
      noted.set_fd(fd);
    }
  }
}

result<> reset_sockets_again(std::span<const pid_t> processes, const pb::criu::Manifest& manifest) {
  std::map<pid_t, pid_t> on_host;
  for (const pid_t pid : processes) {
    // CRIU is among them, with a number from outside.
    if (const process_status status(pid); status.depth() > 1)
      on_host[status.pid_in_sandbox()] = pid;
  }
  for (const auto& noted : manifest.reset_sockets())
    SPACE_TRY(reset(SPACE_TRY(borrow(on_host[noted.pid()], noted.fd())).get()));
  return {};
}

}  // namespace space::launcher
