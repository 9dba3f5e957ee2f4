#pragma once

#include "runtime/archive/stream.hpp"
#include "runtime/client/client.hpp"

namespace space {

pb::ReadSnapshot read_request(const std::string& source, pb::ReadSnapshot::Form form);

/// Blocks until all has gone to `output`. Returns the snapshot that was read, with its settings.
result<pb::Snapshot> stream_snapshot(client& node, const pb::ReadSnapshot& request,
                                     const archive::sink& output);

}  // namespace space
