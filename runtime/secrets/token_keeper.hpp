#pragma once

#include "runtime/node/event_loop.hpp"
#include "runtime/node/metrics.hpp"
#include "runtime/secrets/oauth_client.hpp"
#include "runtime/secrets/secret_table.hpp"

namespace space::secrets {

/// Refreshes and revokes the tokens of logins, on threads of its own. No call but `finish` blocks.
class token_keeper {
 public:
  using waiter = std::function<void(result<>)>;

  token_keeper(secret_table& table, const oauth_clients& clients)
      : table_(table), clients_(clients) {}

  void start(metrics& shown);

  /// Waits for the requests that are under way, since one may bring a rotated token.
  void finish();

  void refresh(const std::string& tenant, const std::string& name, waiter done);
  void revoke_soon(const std::string& tenant, const pb::SecretRecord& removed);

 private:
  result<> renew(const std::string& tenant, const std::string& name, const std::string& grant_id);
  oauth_client::issue next_tokens(const pb::SecretRecord& record) const;
  void revoke(const std::string& tenant, const pb::SecretRecord& removed) const;

  secret_table& table_;
  const oauth_clients& clients_;
  std::atomic<uint64_t> refreshed_ = 0;
  std::atomic<uint64_t> failed_ = 0;
  std::atomic<uint64_t> ended_ = 0;
  std::atomic<bool> is_running_ = false;
  std::mutex mutex_;
  std::map<std::string, std::vector<waiter>> waiting_;  // By the id of the grant.
  std::optional<workers> threads_;
};

/// Makes the access token the record's value, and plans its refresh.
void take_tokens(pb::SecretRecord& record, const pb::Tokens& tokens);

/// Succeeds if the value that it has now can be used.
result<> usability_of(const pb::SecretRecord& record);

}  // namespace space::secrets
