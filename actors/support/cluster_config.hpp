#pragma once

#include <caf/actor_system_config.hpp>

#include "messages/actors.hpp"
#include "runtime/node/certificates.hpp"
#include "runtime/os/fd.hpp"

namespace space {

/// For any CAF program that joins SPACE's actors: its message types, and mutual TLS.
class cluster_config : public caf::actor_system_config {
 public:
  static constexpr std::chrono::milliseconds heartbeat_interval{500};

  cluster_config();

  /// For a cluster's nodes. Zero is never.
  void hang_up_after(std::chrono::milliseconds silence);

  /// For a single node, whose peers never hang up on it: it need not wake to send heartbeats.
  void stay_silent();

  /// Must succeed before the system starts, since CAF's TLS is anonymous without it.
  result<> present(const tls_identity& identity);

 private:
  std::vector<os::unique_fd> pem_files_;
};

/// Returns the port, which is a free one if `port` is 0.
result<uint16_t> publish_daemon(const daemon_actor& daemon, const std::string& host, uint16_t port);

result<daemon_actor> reach_daemon(caf::actor_system& system, const std::string& host,
                                  uint16_t port);

}  // namespace space
