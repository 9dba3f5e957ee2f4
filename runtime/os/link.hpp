#pragma once

#include <map>
#include <vector>

#include "messages/multiplexer.hpp"
#include "runtime/os/fd.hpp"

namespace space::os {

/// A multiplexer on a stream socket. No call blocks: the owner waits for `fd`.
class link : public multiplexer {
 public:
  link(unique_fd socket, role side, std::string_view api_key = {});

  int fd() const { return socket_.get(); }

  /// The next frame, or nothing until the socket is readable again. A peer that has hung up is
  /// the error INTERRUPTED.
  result<std::optional<frame>> receive();

  /// Writes what the socket takes. A peer that has hung up shows in `receive`, after its last
  /// words.
  void flush();

  bool wants_to_write() { return outgoing().queued_bytes() > 0; }

  /// For a non-blocking device in place of a socket.
  void use_plain_io() { is_socket_ = false; }

  static constexpr size_t max_attached = 64;

  /// Passes a socket on, and returns its cookie. It arrives no later than the frames that are
  /// queued after it, unless the kernel's limits drop it.
  uint64_t attach(unique_fd passed);

  /// How many may have run ahead of their frames.
  size_t attached() const { return attached_; }

  /// Until this is called, sockets that arrive are closed.
  void expect_sockets() { expects_sockets_ = true; }
  unique_fd take_socket(uint64_t cookie);

 private:
  unique_fd socket_;
  std::vector<unique_fd> to_send_;
  size_t attached_ = 0;
  size_t bytes_behind_ = 0;  // Until the last of their frames has been written.
  std::map<uint64_t, unique_fd> received_;
  bool expects_sockets_ = false;
  bool is_socket_ = true;
  bool drained_ = false;
  bool widened_ = false;
};

}  // namespace space::os
