#pragma once

#include "messages/multiplexer.hpp"
#include "runtime/os/fd.hpp"

namespace space::os {

/// A multiplexer on a stream socket. No call blocks: the owner waits for `fd`.
class link : public multiplexer {
 public:
  link(unique_fd socket, role side);

  int fd() const { return socket_.get(); }

  /// The next frame, or nothing until the socket is readable again. A peer that has hung up is
  /// the error INTERRUPTED.
  result<std::optional<frame>> receive();

  /// Writes what the socket takes. A peer that has hung up shows in `receive`, after its last
  /// words.
  void flush();

  bool wants_to_write() { return outgoing().queued_bytes() > 0; }

 private:
  unique_fd socket_;
  bool drained_ = false;
  bool widened_ = false;
};

}  // namespace space::os
