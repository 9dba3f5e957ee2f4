// How a single node's state becomes a cluster's. Calls block.
#pragma once

#include "runtime/cluster/member.hpp"

namespace space::cluster {

/// Before anything else is read from `shared`: checks that the node's state folder belongs with
/// that cluster. Returns what tells this folder from every other.
/// If it `moves_in`, its secrets, keys and audit logs are copied first.
result<std::string> bind_folder(store& own, store& shared, const std::string& folder,
                                const config& settings, bool moves_in);

/// For a spaced with no [cluster].
result<> check_is_single(store& own);

/// Uploads the node's templates and snapshots, and gives the cluster its sessions. It may be
/// repeated after a failure.
result<> move_in(services& host, member& cluster);

}  // namespace space::cluster
