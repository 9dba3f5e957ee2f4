#include "runtime/node/recovery.hpp"

#include "runtime/backends/model_snapshots.hpp"
#include "runtime/cluster/member.hpp"
#include "runtime/node/log.hpp"
#include "runtime/node/probes.hpp"

namespace space {
namespace {

/// By the backend that lists them. One that cannot is absent, and what is stored of it is kept.
result<std::map<std::string, inventory>> take_stock(const services& host) {
  std::map<std::string, inventory> found;
  if (host.backends.is_offered("native"))
    found["native"] = SPACE_TRY(host.backends.named("native").list());
  if (!host.backends.is_offered("docker")) return found;
  if (auto listed = host.backends.named("docker").list()) {
    found["docker"] = std::move(*listed);
  } else {
    log::warning("cannot list the engine's containers", {{"cause", listed.error().message}});
  }
  return found;
}

}  // namespace

result<recovered_state> recover(services& host, uint64_t epoch) {
  recovered_state known{{}, SPACE_TRY(host.state.templates())};
  std::set<std::string> needed;
  for (const pb::SessionRecord& record : SPACE_TRY(host.state.sessions(epoch))) {
    if (record.session().lifetime() == pb::UNTIL_KEPT) {
      SPACE_TRY(host.state.remove_session(record.session().id(), epoch));
      continue;
    }
    known.sessions.push_back(record);
    needed.insert({record.sandbox(), stored_name_of(record.session().template_digest())});
  }
  // Under a new lease the rows of our sessions would have another epoch, and look like another's.
  if (host.cluster && !cluster::view{SPACE_TRY(host.cluster->rows.nodes())}.owner_of(epoch))
    return fail(code::INTERRUPTED, "the node's lease has been revoked");
  for (const pb::TemplateRecord& record : known.templates)
    needed.insert(stored_name_of(record.info().digest()));

  // A snapshot is whole once it has both its row and its files.
  const auto found = SPACE_TRY(take_stock(host));
  std::set<std::string> with_files;
  for (const auto& [name, all] : found)
    with_files.insert(all.snapshots.begin(), all.snapshots.end());
  for (pb::SnapshotRecord& record : SPACE_TRY(host.local.snapshots())) {
    const std::string keeper = backend_of(record.sandbox()) == "docker" ? "docker" : "native";
    if (found.contains(keeper) && !with_files.contains(record.info().id())) {
      host.delete_snapshot_soon(keeper, record.info().id());
      continue;
    }
    needed.insert({record.info().id(), stored_name_of(record.info().settings().template_digest())});
    known.snapshots.push_back(std::move(record));
  }

  const auto is_stray = [&](const std::string& name) {
    return !needed.contains(name) && !model_snapshots::is_ours(name) && !host.probes->uses(name);
  };
  for (const auto& [name, all] : found) {
    for (const std::string& id : all.sandboxes) {
      if (is_stray(id)) host.destroy_soon(id);
    }
    for (const std::string& id : all.snapshots) {
      if (is_stray(id)) host.delete_snapshot_soon(name, id);
    }
    for (const std::string& stored : all.templates) {
      if (host.cluster) host.cluster->files.note_template(stored, needed.contains(stored));
      const auto deleted =
          is_stray(stored) ? host.backends.named(name).delete_template(stored) : result<>();
      if (!deleted)
        log::warning("cannot delete a template's files", {{"cause", deleted.error().message}});
    }
  }
  return known;
}

}  // namespace space
