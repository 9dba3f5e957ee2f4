#pragma once

#include <chrono>
#include <span>
#include <string>
#include <vector>

#include "messages/cluster.pb.h"

namespace space {

/// Which of one session's snapshots, given oldest first, can go. Never a user's, nor the newest.
///
/// At the default interval, rolling ones stay for 5 minutes; then one for each 5 minutes up to an
/// hour, one for each hour up to a day, and one for each day up to 30. Of every other kind, the
/// newest 20 stay.
std::vector<std::string> surplus_snapshots(std::span<const pb::SnapshotRecord* const> snapshots,
                                           int64_t now_unix_ms, std::chrono::milliseconds interval);

}  // namespace space
