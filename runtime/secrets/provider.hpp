// OAuth providers: the presets, and what a config may say of one. Pure.
#pragma once

#include "runtime/node/config.hpp"

namespace space::secrets {

struct provider : provider_settings {
  std::string name;
  bool needs_scopes = false;
  bool authenticates_only_for_tokens = false;
  bool revokes_all_logins = false;  // Of the same account, when asked to revoke one.
};

/// Fills in its preset, if it has one. An error names the table and the key.
result<provider> make_provider(const std::string& name, const provider_settings& given);

/// Each once. One that is typed may hold several, with spaces or commas between.
result<std::vector<std::string>> parse_scopes(const std::vector<std::string>& typed);

}  // namespace space::secrets
