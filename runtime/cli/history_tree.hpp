#pragma once

#include "messages/api.pb.h"
#include "runtime/cli/table.hpp"

namespace space::cli {

/// A row a snapshot, each below its parent. Only a fork indents, so a long chain stays straight.
/// The line that leads to the head, or else the longest, keeps its column and comes last.
table history_tree(const pb::SnapshotList& history);

}  // namespace space::cli
