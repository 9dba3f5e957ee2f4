#pragma once

#include "runtime/egress/lane.hpp"
#include "runtime/node/certificates.hpp"
#include "runtime/os/fd.hpp"

namespace space::egress {

/// A stream socket, with TLS or without. One coroutine may read while another writes. It holds
/// no buffer while it is idle.
class wire {
 public:
  wire(lane& on, os::unique_fd socket);
  ~wire();
  wire(const wire&) = delete;
  wire& operator=(const wire&) = delete;

  /// For a socket whose non-blocking connect has begun.
  task<> finish_connecting();

  /// `session` is in its accept or connect state. What was kept is the handshake's first input.
  task<> start_tls(owned<SSL> session);
  SSL* tls() const { return tls_.get(); }

  /// What was kept, and what has arrived; empty at the end. The text is in the thread's one
  /// buffer: use or `keep` it before the next read or suspension of any kind.
  task<std::string_view> read();
  void keep(std::string_view rest, bool needs_more = false);
  bool has_input() const { return !kept_.empty() && !needs_more_; }

  /// Whether the peer has neither spoken nor hung up, as far as is known. It makes no system call
  /// if input has been watched since the last read.
  bool is_quiet();
  void watch_input();

  /// False if TLS ended with no close_notify.
  bool ended_cleanly() const { return ended_cleanly_; }

  /// Only queues. Flush after each read's worth, which bounds the queue.
  void write(std::string_view text);
  task<> flush();

  /// Flushes, and tells the peer that no more will come.
  task<> end_output();

  /// For a peer that has ended its output: fails once keepalive finds it gone altogether.
  task<> until_gone();

  /// Closing will send a reset.
  void abort();

  lane& home;
  uint64_t read_bytes = 0;
  uint64_t written_bytes = 0;

 private:
  friend struct tls_transport;

  void count_held() { held_.set(kept_.size() + unsent_.size()); }
  task<> await_input();
  task<> await_room();
  result<std::string_view> receive();
  result<std::string_view> decrypt(std::string_view arrived);
  result<std::string_view> read_now();
  void encrypt(std::string_view text);
  int send_now();  // Returns an errno.

  os::unique_fd socket_;
  event_loop::watcher watcher_;
  std::shared_ptr<parking> readable_ = std::make_shared<parking>();
  bool is_watched_ = false;
  bool is_drained_ = false;
  int reads_in_a_row_ = 0;
  bool has_ended_ = false;
  bool ended_cleanly_ = true;

  share held_{home.held_bytes};
  std::string kept_;
  bool needs_more_ = false;

  owned<SSL> tls_{nullptr, nullptr};
  std::string_view undecrypted_;
  std::string unencrypted_;  // Small writes, which share one record.
  std::string unsent_;
  bool has_lost_output_ = false;
};

}  // namespace space::egress
