#pragma once

#include "runtime/node/services.hpp"

namespace space {

struct recovered_state {
  std::vector<pb::SessionRecord> sessions;
  std::vector<pb::TemplateRecord> templates;
  std::vector<pb::SnapshotRecord> snapshots;
};

/// Reads the store, and removes every sandbox, snapshot and template that it does not know: warm
/// slots, and whatever a crash interrupted. Blocks; call it on the store's thread.
result<recovered_state> recover(services& host, uint64_t epoch);

}  // namespace space
