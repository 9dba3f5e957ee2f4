#pragma once

#include <deque>

#include "runtime/remote/key_ring.hpp"
#include "runtime/secrets/sealer.hpp"

namespace space::e2b {

enum class token_kind {
  access,   // Commands, files and code.
  traffic,  // Ports that are not public.
};

/// What a link to a file says of itself.
struct signed_link {
  std::string claim;  // PATH:OPERATION:USER
  std::string expiry;
  std::string signature;
};

/// Sandboxes' ids and tokens. They are derived from the node's master key, so none is stored, and
/// each works only while an API key stands behind it. Any thread may call.
class passes {
 public:
  using use = remote::key_ring::use;

  passes(const secrets::sealer& sealer, remote::key_ring& keys) : sealer_(sealer), keys_(keys) {}

  /// The session's id, a hint at the tenant, and a seal: it opens public ports by itself.
  std::string sandbox_id(const std::string& tenant, const std::string& session) const;
  static std::string session_in(std::string_view sandbox);
  static bool looks_like_id(std::string_view text);
  bool owns(const std::string& tenant, std::string_view sandbox) const;

  std::string issue(token_kind kind, const std::string& sandbox, const pb::ApiKey& key);

  // Each yields the key behind what was shown, as key_ring::check does. A refusal has the system
  // error EKEYREJECTED.

  result<use> check_api_key(std::string_view shown, const std::function<void()>& on_removed);
  result<use> check_id(const std::string& sandbox, const std::function<void()>& on_removed);
  result<use> check_token(token_kind kind, const std::string& sandbox, std::string_view shown,
                          const std::function<void()>& on_removed);

  /// Where one URL serves all sandboxes, a link names none. An empty `sandbox` is then looked for
  /// among those that were used last.
  result<use> check_link(std::string& sandbox, const signed_link& shown,
                         const std::function<void()>& on_removed);

 private:
  std::string token(token_kind kind, const std::string& sandbox, const pb::ApiKey& key) const;
  void remember(const std::string& sandbox, const std::string& access_token);

  const secrets::sealer& sealer_;
  remote::key_ring& keys_;
  std::mutex mutex_;
  std::map<std::string, std::string> recent_sandboxes_;  // By access token.
  std::deque<std::string> recent_tokens_;
};

}  // namespace space::e2b
