#pragma once

#include "runtime/client/client.hpp"
#include "runtime/client/tcp.hpp"

namespace space {

/// Further ones wait in the listener's backlog. Each takes two of the sandbox's processes.
constexpr size_t max_forwarded_connections = 256;

/// Carries the connections of a local listener to a port on a sandbox's loopback.
class port_forward {
 public:
  /// Fails if there is no such session. `report` gets a line for each connection that could not
  /// be made; that connection is reset.
  static result<port_forward> open(client node, const std::string& session, uint16_t port,
                                   std::function<void(const std::string&)> report);

  /// Blocks until the session is removed, or the node stays away.
  result<> serve(const tcp::listener& local);

 private:
  port_forward(client node, uint16_t port) : node_(std::move(node)), port_(port) {}

  result<> watch_session();

  client node_;
  std::string session_;
  uint16_t port_;
  std::function<void(const std::string&)> report_;
  std::optional<command> events_;
  std::shared_ptr<bool> is_removed_ = std::make_shared<bool>();
};

}  // namespace space
