#pragma once

#include <list>
#include <mutex>

#include "runtime/secrets/oauth_client.hpp"

namespace space::secrets {

/// The logins that wait for a user, in memory. Any thread may call, and calls block.
class pending_logins {
 public:
  /// Of one tenant. One more pushes out the oldest, which was most likely abandoned.
  static constexpr size_t max_pending = 16;

  /// The secret that a login is to become.
  struct goal {
    const oauth_client* client = nullptr;
    std::string name;
    std::vector<std::string> scopes;
    std::vector<std::string> hosts;
  };

  struct progress {
    pb::Login shown;
    goal wanted;
    std::optional<pb::Tokens> tokens;  // With these, the login is over.
  };

  /// An empty `redirect_uri` asks for the device flow.
  result<pb::Login> begin(const std::string& tenant, goal wanted, const std::string& redirect_uri);
  result<progress> advance(const std::string& tenant, const pb::FinishLogin& request);

 private:
  struct login {
    std::string tenant;
    pb::Login shown;
    goal wanted;
    oauth_client::code_request by_code;
    std::optional<oauth_client::device_request> by_device;
    int64_t next_poll_unix_ms = 0;
  };

  static result<progress> redeem(const login& taken, const form& redirect);
  result<progress> poll(login taken);
  void keep(login waiting);

  std::mutex mutex_;
  std::list<login> logins_;  // Oldest first. One is taken out while its provider is asked.
};

}  // namespace space::secrets
