// From what a client asks for a session's network to what the session may do.
#pragma once

#include "runtime/egress/policy.hpp"
#include "runtime/secrets/vault.hpp"

namespace space::egress {

/// The session's network after a change, all checked and in canonical form. Only a new session
/// may be given a purpose.
result<pb::Network> changed_network(const std::string& tenant, const pb::Session& session,
                                    const pb::Network& allow, const pb::Network& revoke,
                                    const config& settings, const secrets::vault& vault);

/// A secret or policy that has gone, or whose conditions no longer hold, gives nothing.
permissions permissions_of(const std::string& tenant, const pb::Session& session,
                           const config& settings, const secrets::vault& vault);

}  // namespace space::egress
