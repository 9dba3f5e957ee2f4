#pragma once

#include <unordered_map>

#include "actors/support/actor_state.hpp"
#include "runtime/os/link.hpp"

namespace space {

/// Joins the streams of one socket to stream peers. The client's connection and the sandbox each
/// have one, so a command's frames pass from socket to socket with no copy and no queue of their
/// own.
class stream_relay {
 public:
  struct handlers {
    /// Sees each frame from the socket first, and may change it.
    std::function<void(frame&)> on_arrival;
    /// The stream has closed, from either side.
    std::function<void(uint32_t stream)> on_closed;
    /// Nothing more will be read.
    std::function<void(const error&)> on_broken;
  };

  stream_relay(actor_state& owner, os::unique_fd socket, multiplexer::role side, handlers events);

  void start_reading() { on_readable_(); }

  /// Opens a stream towards the socket.
  result<uint32_t> open(const google::protobuf::MessageLite& request, const stream_end& other);

  /// The same for the owner itself, which sees the frames in `on_arrival`. The request leaves with
  /// the next flush.
  result<uint32_t> open_for_owner(const google::protobuf::MessageLite& request);
  void consumed(const frame& arrived);

  /// Gives a stream that the socket opened its other end. Its frames have waited for this.
  void join(uint32_t stream, const stream_end& other);

  /// Towards the socket.
  void send(frame outgoing);

  /// Sends an event to the other end of every stream.
  void broadcast(const pb::Event& event);

  /// Tells the socket's peer why it is about to be dropped.
  void refuse(const error& cause);

  /// As if the socket's peer had.
  void hang_up() const;

  os::unique_fd take_socket(uint64_t cookie) { return link_.take_socket(cookie); }

  bool greeted() const { return link_.greeted(); }
  size_t open_streams() const { return routes_.size(); }

 private:
  struct route {
    stream_end other;
    std::vector<frame> waiting;
  };

  void receive();
  void forward(frame arrived);
  void on_peer_exit(const caf::actor_addr& peer, const caf::error& reason);
  void forget(uint32_t stream);
  void flush_soon();
  void flush();

  actor_state& owner_;
  handlers events_;
  os::link link_;
  event_loop::watcher socket_;
  callback on_readable_;
  callback on_writable_;
  std::unordered_map<uint32_t, route> routes_;
  bool flush_is_due_ = false;
};

}  // namespace space
