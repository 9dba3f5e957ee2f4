#include "runtime/node/recovery.hpp"

namespace space {

result<recovered_state> recover(services& host) {
  recovered_state known{{}, SPACE_TRY(host.state.templates())};
  std::set<std::string> sandboxes;
  std::set<std::string> digests;
  for (const pb::SessionRecord& record : SPACE_TRY(host.state.sessions())) {
    if (record.session().lifetime() == pb::UNTIL_KEPT) {
      SPACE_TRY(host.state.remove_session(record.session().id()));
      continue;
    }
    known.sessions.push_back(record);
    sandboxes.insert(record.sandbox());
    digests.insert(record.session().template_digest());
  }
  for (const pb::TemplateRecord& record : known.templates) digests.insert(record.info().digest());

  const inventory found = SPACE_TRY(host.backends.pool.list());
  for (const std::string& id : found.sandboxes) {
    if (!sandboxes.contains(id)) host.destroy_soon(id);
  }
  // A snapshot is whole once it has both its row and its files.
  std::set<std::string> unclaimed(found.snapshots.begin(), found.snapshots.end());
  for (pb::SnapshotRecord& record : SPACE_TRY(host.state.snapshots())) {
    if (unclaimed.erase(record.info().id()) == 0) {
      host.delete_snapshot_soon(record.info().id());
      continue;
    }
    digests.insert(record.info().settings().template_digest());
    known.snapshots.push_back(std::move(record));
  }
  for (const std::string& id : unclaimed) host.delete_snapshot_soon(id);
  SPACE_TRY(host.templates.remove_all_but(digests));
  return known;
}

}  // namespace space
