// What the rows for snapshots do in a session, and how they time it.
#pragma once

#include "bench/testbed.hpp"

namespace space::bench {

result<> change_state(client& node, const std::string& session, pb::State state);
result<std::string> take_snapshot(client& node, const std::string& session);

/// Makes the branches, runs the first command of each in turn, and counts their claims.
result<std::vector<std::string>> branch_and_run(client& node, const std::string& source,
                                                uint32_t count, pool_claims& claims);

contender create_and_first_command(client& node, pool_claims& claims);

using step = std::function<result<>()>;

inline result<> nothing() { return {}; }

/// Only `work` is timed. A pause before it lets the background work of `prepare` end.
contender after_preparing(std::string name, step prepare, step work);

contender snapshot_after_writing(client& node, const std::string& session);

/// Short turns, for rows that have many contenders.
schedule brief_turns(const testbed& bed);

}  // namespace space::bench
