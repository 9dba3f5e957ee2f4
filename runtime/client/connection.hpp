#pragma once

#include <poll.h>

#include <deque>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <unordered_map>

#include "runtime/os/link.hpp"

namespace space {

/// One socket to a node, and what has arrived on it for each stream.
struct client_link {
  explicit client_link(os::unique_fd socket) : wire(std::move(socket), multiplexer::role::opener) {
    wire.allow_large_replies();
  }

  /// Sorts all that the socket holds into the inboxes, or sets `broken`.
  void receive();

  /// Flushes, waits for the socket or one of `others`, and receives.
  void wait(std::span<pollfd> others, int timeout_ms);

  os::link wire;
  std::unordered_map<uint32_t, std::deque<frame>> inboxes;
  std::optional<error> broken;
};

/// A client's way to its node, over as many sockets as it takes.
class connection {
 public:
  explicit connection(std::string address) : address_(std::move(address)) {}

  /// The current link, or a new one if that has broken.
  result<std::shared_ptr<client_link>> link();

  /// Sessions that this client made to end with it. A new link must claim them again.
  std::set<std::string> held_sessions;

 private:
  std::string address_;
  std::shared_ptr<client_link> link_;
};

}  // namespace space
