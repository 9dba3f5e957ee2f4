// The launcher's part in moving snapshots and templates between nodes, exactly as they are.
#pragma once

#include "messages/launcher.pb.h"
#include "runtime/launcher/host.hpp"

namespace space::launcher {

result<> send_cargo(const host& here, const std::string& name, const pb::Cargo& request,
                    int output);

/// Durable when this returns. A snapshot's processes come after its files.
result<pb::SnapshotFacts> receive_cargo(const host& here, const std::string& name,
                                        const pb::Cargo& request, int input);

}  // namespace space::launcher
