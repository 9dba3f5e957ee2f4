#pragma once

#include <poll.h>

#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <unordered_map>

#include "runtime/client/address.hpp"
#include "runtime/client/tls.hpp"
#include "runtime/os/link.hpp"

namespace space {

/// An os::link whose bytes may go through TLS.
class client_wire : private os::link {
 public:
  explicit client_wire(os::unique_fd socket, std::unique_ptr<tls_stream> tls = nullptr,
                       std::string_view api_key = {})
      : link(std::move(socket), role::opener, api_key), tls_(std::move(tls)) {
    allow_large_replies();
  }

  using link::consumed, link::fd, link::greeted, link::has_room, link::open, link::send,
      link::wants_to_write;

  result<std::optional<frame>> receive() { return tls_ ? tls_->receive(*this) : link::receive(); }
  void flush() { tls_ ? tls_->flush(*this) : link::flush(); }

 private:
  std::unique_ptr<tls_stream> tls_;
};

/// One socket to a node, and what has arrived on it for each stream.
struct client_link {
  template <class... Parts>
  explicit client_link(Parts&&... of_wire) : wire(std::forward<Parts>(of_wire)...) {}

  /// Sorts all that the socket holds into the inboxes, or sets `broken`.
  void receive();

  /// Flushes, waits for the socket or one of `others`, and receives.
  void wait(std::span<pollfd> others, int timeout_ms);

  client_wire wire;
  std::unordered_map<uint32_t, std::deque<frame>> inboxes;
  std::optional<error> broken;
  bool is_replaceable = false;  // Then it breaks if its node falls silent.

 private:
  void note_silence();

  int silent_seconds_ = 0;
};

/// A client's way to its node, over as many sockets as it takes.
class connection {
 public:
  connection(std::vector<node_address> addresses, credentials login)
      : addresses_(std::move(addresses)), login_(std::move(login)), links_(addresses_.size()) {}

  /// The current link, or a new one if that has broken: to the first address that answers.
  result<std::shared_ptr<client_link>> link();

  /// From a node that answers, but cannot serve. Its link stays, with what it holds.
  void move_on() { current_ = (current_ + 1) % addresses_.size(); }

  /// Waits on the current link, unless one of its streams has news already.
  void wait(std::span<pollfd> others, int timeout_ms);

  /// Sessions that this client made to end with it. A new link must claim them again.
  std::set<std::string> held_sessions;

  /// For a client inside spaced: makes each socket, in place of an address.
  std::function<result<os::unique_fd>()> make_socket;

 private:
  result<std::shared_ptr<client_link>> current_link();
  result<std::shared_ptr<client_link>> dial_remote(const node_address& address);

  std::vector<node_address> addresses_;
  credentials login_;
  tls_trust trust_;
  std::vector<std::shared_ptr<client_link>> links_;  // For each address.
  size_t current_ = 0;
};

}  // namespace space
