#pragma once

#include <deque>

#include "runtime/os/link.hpp"
#include "runtime/os/poll_set.hpp"

namespace space::os {

/// Joins streams of a link to sockets, so that with the same at the link's other end, two sockets
/// seem connected. Bytes travel as data against credit, the end of them as the event `end_input`,
/// and a reset as a close with an error.
class tunnels {
 public:
  struct handlers {
    /// Once the socket has been closed.
    std::function<void(const result<>&)> on_end;
    /// If set, it sees each read before it is sent on, with the descriptors that came along.
    std::function<void(std::vector<unique_fd>)> on_read;
  };

  explicit tunnels(link& carrier) : carrier_(carrier) {}

  /// Resets those that are left.
  ~tunnels();
  tunnels(const tunnels&) = delete;
  tunnels& operator=(const tunnels&) = delete;

  void join(uint32_t stream, unique_fd socket, handlers events = {});

  size_t size() const { return open_.size(); }

  /// False if the frame's stream is no tunnel.
  bool deliver(const frame& arrived);

  /// Writes what has arrived, and says what to wait for next.
  void advance(poll_set& waits);

 private:
  struct tunnel {
    unique_fd socket;
    handlers events;
    std::deque<frame> unwritten;
    size_t written_of_first = 0;
    bool input_has_ended = false;  // The socket's.
    bool output_has_ended = false;
    bool is_closed = false;  // By the peer.
    result<> outcome;
  };

  void read(uint32_t stream);
  void write(uint32_t stream, tunnel& open);
  static void end(tunnel& over);

  link& carrier_;
  std::map<uint32_t, tunnel> open_;
};

}  // namespace space::os
