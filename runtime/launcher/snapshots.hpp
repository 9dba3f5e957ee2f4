// The launcher's part in taking and reading snapshots.
#pragma once

#include "messages/launcher.pb.h"
#include "runtime/launcher/host.hpp"

namespace space::launcher {

/// Thaws what it froze, also if spaced dies meanwhile.
result<pb::SnapshotFacts> snapshot_sandbox(const host& here, const std::string& id,
                                           const pb::SnapshotSandbox& request);

result<pb::FileSurvey> survey_files(const host& here, const std::string& id, uint64_t generation);

/// A workload made these files, so a child that is confined like a sandbox reads them.
result<> read_files(const host& here, const std::string& snapshot, const pb::ReadFiles& request,
                    int output);

}  // namespace space::launcher
