#pragma once

#include "runtime/audit/journal.hpp"
#include "runtime/node/certificates.hpp"
#include "runtime/remote/key_ring.hpp"
#include "runtime/secrets/vault.hpp"

namespace space {

/// What only root can open. spaced does so before it drops that, and before it has threads.
struct private_state {
  static result<std::unique_ptr<private_state>> open(const std::string& folder,
                                                     const config& settings, bool moves_in = false);

  /// An authority that is made on first use, and kept with its key sealed.
  result<pem_pair> lasting_authority(const std::string& name);

  store state;  // In a cluster, the one that its nodes share.
  secrets::sealer sealer;
  std::optional<store> own_state;  // Only in a cluster, as is the next.
  std::string folder_mark;
  std::unique_ptr<secrets::vault> vault;
  std::unique_ptr<audit::journal> audit;
  std::unique_ptr<remote::key_ring> keys;
  pem_pair authority;        // That sandboxes trust.
  std::string public_roots;  // The host's trust store, PEM.
};

}  // namespace space
