#pragma once

#include <map>

#include "guest/gateway.hpp"
#include "guest/process_table.hpp"
#include "runtime/os/link.hpp"

namespace space::guest {

/// One connection from the node: serves its requests. Commands outlive it.
class node_channel {
 public:
  node_channel(os::unique_fd socket, process_table& processes, gateway& network);
  ~node_channel();
  node_channel(const node_channel&) = delete;
  node_channel& operator=(const node_channel&) = delete;

  /// Sends what has become ready, and says what to wait for next.
  void advance(os::poll_set& waits);

  bool is_closed() const { return closed_; }

 private:
  enum class purpose { logs, follow, control, await_start, await_kill };

  struct stream {
    std::shared_ptr<process> command;
    purpose wants;
    uint64_t offset = 0;
    uint64_t until = 0;        // For `logs`.
    bool gives_input = false;  // It has, or once had, control.
    bool awaits_pid = false;   // Its Started has not been sent.
  };

  void receive();
  result<> open(uint32_t id, pb::GuestRequest request);
  result<> exec(uint32_t id, pb::Exec request);
  result<> attach(uint32_t id, std::shared_ptr<process> command, purpose wants, uint64_t offset,
                  bool awaits_pid = false);
  void send_started(uint32_t id, const process& command);
  result<> kill(uint32_t id, const pb::Kill& request);
  void deliver(const stream& target, frame arrived);
  void offer_connections() { network_.offer_connections(*link_, offers_); }
  void let_go(const stream& ending, bool may_return);

  /// The reply, once there is no more to send before it.
  std::optional<pb::Reply> send_news(uint32_t id, stream& target);

  // Shared with input that waits in a command's queue, which may outlast this connection.
  std::shared_ptr<os::link> link_;
  process_table& processes_;
  gateway& network_;
  uint32_t offers_ = 0;  // The stream on which the node takes connections.
  std::map<uint32_t, stream> streams_;
  bool closed_ = false;
};

}  // namespace space::guest
