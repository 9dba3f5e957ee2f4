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

  os::unique_fd listener;
  std::shared_ptr<SSL_CTX> tls;
};

}  // namespace space::remote
