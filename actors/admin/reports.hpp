// The nodes' answers as printable text, or as one JSON object a line.
#pragma once

#include "actors/admin/actor_list.hpp"

namespace space::admin {

std::string report(const actor_list& actors, bool as_json);
std::string report(const pb::NodeList& list, bool as_json);
std::string report(const pb::PoolList& list, bool as_json);
std::string report(const pb::DrainProgress::Move& move, bool as_json);
std::string report(const pb::TenantList& list, bool as_json);
std::string report(const pb::ApiKeyList& list, bool as_json);
std::string report(const pb::Lifecycle& event, bool as_json);

/// One actor's own fields. As text, what it supervises follows.
std::string report_in_full(const placed_actor& actor, bool as_json);

/// With the key itself.
std::string report_new_key(const pb::ApiKey& key, bool as_json);

}  // namespace space::admin
