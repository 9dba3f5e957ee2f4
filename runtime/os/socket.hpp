// Unix sockets. A name that starts with '@' is abstract.
#pragma once

#include <sys/socket.h>

#include <array>
#include <span>
#include <string>
#include <vector>

#include "runtime/os/fd.hpp"

namespace space::os {

/// Non-blocking.
result<unique_fd> listen_on(const std::string& name, int backlog, int type = SOCK_STREAM);

/// Waits at most a second for room in the listener's backlog.
result<unique_fd> connect_to(const std::string& name, int type = SOCK_STREAM);

/// Who connected, or listened. The pid is 0 for a process outside our PID namespace.
result<ucred> peer_of(int socket);
result<std::vector<gid_t>> groups_of_peer(int socket);

struct socket_pair {
  unique_fd ours;
  unique_fd theirs;
};
result<socket_pair> make_socket_pair(int type);

/// Over loopback, for where a reset must differ from an orderly end.
result<socket_pair> make_tcp_pair();

/// A number that no other socket has had since boot. Zero for what is no socket.
uint64_t cookie_of(int socket);

/// The descriptors that go with one sendmsg or recvmsg.
class enclosure {
 public:
  static constexpr size_t max_descriptors = 64;

  void put_in(msghdr& message, std::span<const int> descriptors);
  void make_room_in(msghdr& message, size_t count);
  static std::vector<unique_fd> take_from(const msghdr& message);

 private:
  alignas(cmsghdr) std::array<char, CMSG_SPACE(max_descriptors * sizeof(int))> space_{};
};

/// One message of a SOCK_SEQPACKET socket.
struct packet {
  std::string data;
  std::vector<unique_fd> descriptors;
};

constexpr size_t max_packet_descriptors = 3;

/// Large data travels in a memory file, so that the socket's buffer is no limit.
result<> send_packet(int socket, std::string_view data, std::span<const int> descriptors = {});

/// Fails with INTERRUPTED once the peer has gone.
result<packet> receive_packet(int socket);

/// An anonymous file, for what is too large for a packet or must have a path but no disk.
result<unique_fd> memory_file(std::string_view contents);

}  // namespace space::os
