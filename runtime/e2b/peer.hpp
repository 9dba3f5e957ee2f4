#pragma once

#include <poll.h>

#include <functional>
#include <optional>
#include <span>

#include "runtime/node/certificates.hpp"
#include "runtime/node/event_loop.hpp"

namespace space::e2b {

/// A client's socket, with TLS or without. Whatever blocks fails with INTERRUPTED once the client
/// has gone, `deadline` has passed or `stopping` is readable.
class peer {
 public:
  static result<peer> open(int socket, SSL_CTX* tls, int stopping);

  /// Adds what has arrived to `unread`, and so ends older views of it. False if nothing has.
  result<bool> receive();
  result<> await_more();
  result<> send(std::string_view data);

  /// Reads on for a moment, or a reset could overtake the last response.
  void part();

  /// Has `block` poll for the socket's `events` among its own. With POLLRDHUP alone, the client's
  /// leaving is an error. With none, neither the client nor the deadline matters.
  using poller = std::function<void(std::span<pollfd>, int timeout_ms)>;
  result<> wait(short events, int timeout_ms, const poller& block) const;

  std::string_view unread;
  std::optional<steady_time> deadline;

 private:
  peer(int socket, int stopping) : socket_(socket), stopping_(stopping) {}

  result<> await_socket(short events) const;

  /// After a call that moved nothing: what to wait for before it is tried again.
  result<short> obstacle(ssize_t outcome, short usual) const;

  int socket_;
  int stopping_;
  owned<SSL> tls_{nullptr, nullptr};
  std::string buffer_;
};

}  // namespace space::e2b
