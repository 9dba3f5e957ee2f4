#include "runtime/os/socket.hpp"

#include <sys/mman.h>
#include <sys/un.h>

#include <array>
#include <atomic>
#include <cassert>

#include "runtime/os/files.hpp"
#include "runtime/os/tcp.hpp"

namespace space::os {
namespace {

struct unix_address {
  sockaddr_un address{.sun_family = AF_UNIX};
  socklen_t length = 0;

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }
};

result<unix_address> address_of(const std::string& name) {
  unix_address made;
  if (name.empty() || name.size() >= sizeof made.address.sun_path) {
    return fail(code::INVALID, "the socket path '", name, "' must have 1 to ",
                sizeof made.address.sun_path - 1, " bytes");
  }
  name.copy(made.address.sun_path, name.size());
  if (name[0] == '@') made.address.sun_path[0] = '\0';
  made.length = offsetof(sockaddr_un, sun_path) + name.size();
  return made;
}

constexpr size_t max_inline_bytes = 8192;
constexpr size_t max_packet_bytes = 16 << 20;

/// A packet's first byte says where its data is.
enum class placement : char { inline_data, last_descriptor };

result<> send_placed(int socket, placement where, std::string_view data,
                     std::span<const int> descriptors) {
  std::array<iovec, 2> pieces{{{&where, 1}, {const_cast<char*>(data.data()), data.size()}}};
  msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
  enclosure enclosed;
  enclosed.put_in(message, descriptors);
  SPACE_SYS(::sendmsg(socket, &message, MSG_NOSIGNAL), "send a message");
  return {};
}

}  // namespace

void enclosure::make_room_in(msghdr& message, size_t count) {
  assert(count <= max_descriptors);
  message.msg_control = space_.data();
  message.msg_controllen = CMSG_SPACE(count * sizeof(int));
}

void enclosure::put_in(msghdr& message, std::span<const int> descriptors) {
  if (descriptors.empty()) return;
  make_room_in(message, descriptors.size());
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
}

std::vector<unique_fd> enclosure::take_from(const msghdr& message) {
  std::vector<unique_fd> descriptors;
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  for (size_t at = 0; header != nullptr && CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
    descriptors.emplace_back(fd);
  }
  return descriptors;
}

result<unique_fd> listen_on(const std::string& name, int backlog, int type) {
  const unix_address where = SPACE_TRY(address_of(name));
  unique_fd listener =
      SPACE_FD(::socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "create a socket");
  SPACE_SYS(::bind(listener.get(), where.get(), where.length), "bind ", name);
  SPACE_SYS(::listen(listener.get(), backlog), "listen on ", name);
  return listener;
}

result<unique_fd> connect_to(const std::string& name, int type) {
  const unix_address where = SPACE_TRY(address_of(name));
  unique_fd socket = SPACE_FD(::socket(AF_UNIX, type | SOCK_CLOEXEC, 0), "create a socket");
  const timeval patience{.tv_sec = 1};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  SPACE_SYS(::connect(socket.get(), where.get(), where.length), "connect to ", name);
  return socket;
}

result<ucred> peer_of(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  SPACE_SYS(::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size), "identify the peer");
  return peer;
}

result<std::vector<gid_t>> groups_of_peer(int socket) {
  socklen_t size = 0;
  ::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);  // Only asks for the size.
  std::vector<gid_t> groups(size / sizeof(gid_t));
  SPACE_SYS(::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size),
            "read the peer's groups");
  return groups;
}

result<socket_pair> make_socket_pair(int type) {
  std::array<int, 2> ends{};
  SPACE_SYS(::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()), "create a socket pair");
  return socket_pair{unique_fd(ends[0]), unique_fd(ends[1])};
}

result<socket_pair> make_tcp_pair() {
  // One port, at ever new addresses: a new port each time would stay taken for a minute.
  static std::atomic<in_port_t> usual_port = 0;
  static std::atomic<uint32_t> count = 0;
  constexpr uint32_t first_address = 0x7f80'0001;
  constexpr uint32_t addresses = 1 << 22;
  sockaddr_in place{AF_INET, usual_port, {htonl(first_address + ++count % addresses)}};
  auto* address = reinterpret_cast<sockaddr*>(&place);
  socklen_t size = sizeof place;
  const auto listener =
      SPACE_FD(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "create a socket");
  socket_pair ends{SPACE_FD(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "create a socket"),
                   {}};
  if (::bind(listener.get(), address, size) != 0) {
    place.sin_port = 0;
    SPACE_SYS(::bind(listener.get(), address, size), "bind to loopback");
  }
  SPACE_SYS(::listen(listener.get(), SOMAXCONN), "listen on loopback");
  SPACE_SYS(::getsockname(listener.get(), address, &size), "find a port");
  usual_port = place.sin_port;
  SPACE_SYS(::connect(ends.ours.get(), address, size), "connect over loopback");
  SPACE_SYS(::getsockname(ends.ours.get(), address, &size), "find a port");
  // Anyone on the host could have come first.
  for (sockaddr_in peer{};
       peer.sin_port != place.sin_port || peer.sin_addr.s_addr != place.sin_addr.s_addr;)
    ends.theirs =
        SPACE_FD(::accept4(listener.get(), reinterpret_cast<sockaddr*>(&peer), &size, SOCK_CLOEXEC),
                 "accept over loopback");
  for (const int end : {ends.ours.get(), ends.theirs.get()})
    set_option(end, IPPROTO_TCP, TCP_NODELAY, 1);
  return ends;
}

uint64_t cookie_of(int socket) {
  uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  ::getsockopt(socket, SOL_SOCKET, SO_COOKIE, &cookie, &size);
  return cookie;
}

result<> send_packet(int socket, std::string_view data, std::span<const int> descriptors) {
  assert(descriptors.size() <= max_packet_descriptors);
  if (data.size() <= max_inline_bytes) {
    return send_placed(socket, placement::inline_data, data, descriptors);
  }
  const unique_fd file = SPACE_TRY(memory_file(data));
  std::vector<int> all(descriptors.begin(), descriptors.end());
  all.push_back(file.get());
  return send_placed(socket, placement::last_descriptor, {}, all);
}

result<packet> receive_packet(int socket) {
  placement where{};
  std::array<char, max_inline_bytes> buffer;
  std::array<iovec, 2> pieces{{{&where, 1}, {buffer.data(), buffer.size()}}};
  msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
  enclosure enclosed;
  enclosed.make_room_in(message, max_packet_descriptors + 1);
  const ssize_t size =
      SPACE_SYS(::recvmsg(socket, &message, MSG_CMSG_CLOEXEC), "receive a message");
  if (size == 0) return fail(code::INTERRUPTED, "the peer has gone");
  packet received{std::string(buffer.data(), size - 1), enclosure::take_from(message)};
  if ((message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0) {
    return fail(code::LIMIT, "receive a message: too many open files");
  }
  if (where == placement::last_descriptor && !received.descriptors.empty()) {
    received.data = SPACE_TRY(read_all(received.descriptors.back().get(), max_packet_bytes));
    received.descriptors.pop_back();
  }
  return received;
}

result<unique_fd> memory_file(std::string_view contents) {
  unique_fd file = SPACE_FD(::memfd_create("space", MFD_CLOEXEC), "create a file in memory");
  SPACE_TRY(write_all(file.get(), contents));
  SPACE_SYS(::lseek(file.get(), 0, SEEK_SET), "rewind a file in memory");
  return file;
}

}  // namespace space::os
