// From what E2B's SDKs ask of a sandbox to a session's settings. Pure.
#pragma once

#include "runtime/e2b/fields.hpp"

namespace space::e2b {

/// All but its template and its time to live.
result<pb::CreateSession> plan_creation(const fields& asked, const pb::ApiKey& key,
                                        uint64_t timeout_seconds);

/// The key's network, or less: `rules` can narrow it, and never widen it.
result<pb::Network> plan_network(const fields& rules, bool allows_internet, const pb::ApiKey& key);

}  // namespace space::e2b
