// Writes a snapshot's files, or how they differ from another's, in each form of ReadSnapshot.
#pragma once

#include <string>

#include "messages/result.hpp"
#include "runtime/changes/comparison.hpp"

namespace space {

/// Where the two sides are mounted. Nothing may write to them meanwhile.
struct snapshot_roots {
  std::string before = "/old";
  std::string after = "/new";
};

/// `path` is absolute, and `output_fd` blocks. TEMPLATE packs the side before, and WHOLE the side
/// after. The trees are hostile, so call this in a confined process; it needs no /proc or /dev.
result<> write_snapshot(pb::ReadSnapshot::Form form, const std::string& path,
                        const changed_paths& hints, int output_fd,
                        const snapshot_roots& roots = {});

result<> write_snapshot(pb::ReadSnapshot::Form form, const std::string& path,
                        const changes::comparison& sides, int output_fd);

}  // namespace space
