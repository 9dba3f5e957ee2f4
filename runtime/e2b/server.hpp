// E2B's API, as docs/e2b.md describes it.
#pragma once

#include "runtime/remote/gateway.hpp"

namespace space::e2b {

/// Has no listener unless e2b.listen is set, and settles that and e2b.domain.
result<remote::entrance> open_entrance(config& settings, const state_folder& state,
                                       private_state& kept, const std::string& host_name);

/// Serves each connection on a thread of its own, which is an ordinary client of the node on
/// behalf of the request's tenant.
class server {
 public:
  /// Null if `opened` has no listener.
  static result<std::unique_ptr<server>> start(remote::entrance opened, const config& settings,
                                               private_state& kept, remote::gateway& node);

  /// Ends all connections, and waits for that.
  virtual ~server() = default;
};

}  // namespace space::e2b
