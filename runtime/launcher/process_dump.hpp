#pragma once

#include "runtime/launcher/host.hpp"

namespace space::launcher {

/// Snapshots a sandbox's files and processes at one instant. Whether that works or not, it is left
/// running, or frozen, as it was found. The node must have hung up on its guest.
result<pb::SnapshotFacts> snapshot_with_processes(const host& here, const std::string& id,
                                                  const std::string& snapshot);

/// Snapshots a stopped sandbox, whose processes are in the snapshot `saved_in`.
result<pb::SnapshotFacts> snapshot_with_saved_processes(const host& here, const std::string& id,
                                                        const std::string& snapshot,
                                                        const std::string& saved_in);

}  // namespace space::launcher
