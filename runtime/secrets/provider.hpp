// OAuth providers: the presets, and what a config may say of one. Pure.
#pragma once

#include "runtime/node/config.hpp"

namespace space::secrets {

struct provider : provider_settings {
  std::string name;
  bool needs_scopes = false;
  bool authenticates_only_for_tokens = false;
  bool revokes_all_logins = false;  // Of the same account, when asked to revoke one.
  bool may_be_mixed_up = false;     // It has no issuer, and is not the only one for browsers.
};

/// Fills in its preset, if it has one. An error names the table and the key.
result<provider> make_provider(const std::string& name, const provider_settings& given);

/// Refuses those whose redirects could not be told apart (RFC 9700, 4.4).
result<std::vector<provider>> make_providers(const std::map<std::string, provider_settings>& given);

/// Where the provider is to send the browser, if the client listens at `offered`.
std::string redirect_uri_for(const provider& settings, const std::string& offered);

/// Each once. One that is typed may hold several, with spaces or commas between.
result<std::vector<std::string>> parse_scopes(const std::vector<std::string>& typed);

}  // namespace space::secrets
