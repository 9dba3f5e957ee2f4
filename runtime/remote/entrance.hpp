#pragma once

#include <openssl/types.h>

#include "runtime/node/config.hpp"
#include "runtime/node/daemon_process.hpp"

namespace space {
struct private_state;
}

namespace space::remote {

/// Where remote clients come in. It is opened as root, who can take a low port and read the
/// operator's key.
struct entrance {
  /// Has no listener unless remote.listen is set, and settles that if its port is 0.
  static result<entrance> open(config& settings, const state_folder& state, private_state& kept,
                               const std::string& host_name);

  /// One that listens at `where`, which the config calls `key`, and has no TLS yet.
  static result<entrance> listen(endpoint& where, std::string_view key);

  /// Presents the certificate that [remote] names, or else one of the node's own.
  result<> secure(const config& settings, const endpoint& where, const state_folder& state,
                  private_state& kept, const std::string& host_name);

  os::unique_fd listener;
  std::shared_ptr<SSL_CTX> tls;
};

}  // namespace space::remote
