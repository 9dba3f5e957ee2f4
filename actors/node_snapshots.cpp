#include "actors/node_snapshots.hpp"

#include <filesystem>

#include "runtime/audit/journal.hpp"
#include "runtime/node/quotas.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/node/thinning.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

result<> check_room(const pb::SnapshotRecord& record, const snapshot_catalog::totals& held,
                    const config& settings) {
  if (held.snapshots >= settings.snapshots) {
    return fail(code::LIMIT, "you already have ", settings.snapshots,
                " snapshots (limits.snapshots in the node's config); remove some");
  }
  constexpr uint64_t max_settings_bytes = 256 * mebibyte;  // The node keeps them in memory.
  if (held.settings_bytes >= max_settings_bytes) {
    return fail(code::LIMIT, "the environments, labels and rules in your snapshots already take ",
                format_size(max_settings_bytes), "; remove some");
  }
  const quotas allowed(settings, record.tenant());
  if (record.info().kind() == pb::Snapshot::USER) SPACE_TRY(allowed.check_snapshots(held.kept));
  const uint64_t more = record.facts().process_bytes();
  return more > 0 ? allowed.check_saved_memory(held.process_bytes + more) : result<>();
}

}  // namespace

void node_snapshots::enter(const std::vector<pb::SnapshotRecord>& stored) {
  for (const pb::SnapshotRecord& record : stored) catalog_.add(record);
  for (const pb::SnapshotRecord& record : stored) collect(record.info().id());
  publish_counts();
}

result<pinned_snapshot> node_snapshots::publish(snapshot_taken taken) {
  pb::SnapshotRecord& record = taken.record;
  pb::Snapshot& info = *record.mutable_info();
  if (!sessions_.contains(info.session())) return fail(code::NOT_FOUND, "the session has ended");
  SPACE_TRY(check_room(record, catalog_.totals_of(record.tenant()), owner_.host.settings));
  const pb::SnapshotRecord* parent = catalog_.head_of(sessions_.at(info.session()));
  info.set_parent(parent != nullptr ? parent->info().id() : "");
  const bool continues = parent != nullptr && parent->sandbox() == record.sandbox();
  const uint64_t now = record.facts().disk_bytes();
  info.set_size_bytes(now - std::min(now, continues ? parent->facts().disk_bytes() : 0) +
                      record.facts().process_bytes());

  taken.ownership->keep();
  catalog_.add(record);
  services& host = owner_.host;
  host.run_chore(host.store_thread, "cannot complete a snapshot's record",
                 [&host, record] { return host.local.put(record); });
  events_.publish(record.tenant(), pb::Lifecycle::SNAPSHOT_TAKEN, info.session(), info.id());
  pinned_snapshot pinned = pin(&record);
  pinned.record.mutable_info()->set_parent(catalog_.shown_parent(record));
  if (info.kind() != pb::Snapshot::USER) {
    for (const std::string& id :
         surplus_snapshots(catalog_.automatic_of(info.session()), unix_ms_now(),
                           host.settings.snapshot_interval)) {
      if (!is_needed(id)) erase(id);
    }
  }
  publish_counts();
  return pinned;
}

pinned_snapshot node_snapshots::pin(const pb::SnapshotRecord* record) {
  if (record == nullptr) return {};
  const std::string& id = record->info().id();
  ++pins_[id];
  return {*record, std::make_shared<provisional>(owner_.inside([this, id] {
            if (--pins_[id] == 0) pins_.erase(id);
            collect(id);
          }))};
}

result<pinned_snapshot> node_snapshots::pin(const std::string& tenant, const std::string& id) {
  return pin(SPACE_TRY(catalog_.find(tenant, id)));
}

pinned_snapshot node_snapshots::pin_head_of(const pin_head& of) {
  if (!of.token.empty()) return pin(catalog_.taken_with(of.session, of.token));
  return pin(sessions_.contains(of.session) ? catalog_.head_of(sessions_.at(of.session)) : nullptr);
}

result<pb::SnapshotList> node_snapshots::list(const std::string& tenant,
                                              const std::string& session) const {
  if (session.empty()) return catalog_.list(tenant);
  const auto id = sessions_.find(tenant, session);
  if (id) return catalog_.history(tenant, *id, catalog_.head_of(sessions_.at(*id)));
  pb::SnapshotList outlived = catalog_.history(tenant, canonical_name(session), nullptr);
  if (outlived.snapshots().empty()) return failure(id.error());
  return outlived;
}

task<pb::Done> node_snapshots::remove(std::string tenant, std::string id) {
  if (owner_.host.cluster) co_return co_await remove_shared(tenant, id);
  SPACE_CO_TRY(doomed, pin(tenant, id));
  doomed.record.set_removed(true);
  auto mark = [&host = owner_.host, record = doomed.record] { return host.local.put(record); };
  SPACE_CO_CHECK(co_await owner_.run_on(owner_.host.store_thread, mark));
  owner_.host.flush_store_soon();
  const pb::Snapshot& info = doomed.record.info();
  SPACE_CO_CHECK(catalog_.find(tenant, info.id()));  // Another client may have been first.
  hide(info.id());  // Again, since its parent's removal may have rewritten the row meanwhile.
  events_.publish(tenant, pb::Lifecycle::SNAPSHOT_REMOVED, info.session(), info.id());
  co_return pb::Done();
}

void node_snapshots::hide(const std::string& id) {
  kept_until_.erase(id);
  if (catalog_.get(id) == nullptr) return;
  catalog_.hide(id);
  pool_.drop(id);
  owner_.host.run_chore(
      owner_.host.store_thread, "cannot hide a snapshot",
      [&host = owner_.host, record = *catalog_.get(id)] { return host.local.put(record); });
  collect(id);
}

uint64_t node_snapshots::drop_rolling(const std::string& session) {
  uint64_t dropped = 0;
  for (const pb::SnapshotRecord* record : catalog_.automatic_of(session)) {
    if (record->info().kind() != pb::Snapshot::ROLLING || is_needed(record->info().id())) continue;
    erase(std::string(record->info().id()));
    ++dropped;
  }
  return dropped;
}

result<stream_end> node_snapshots::start_read(const std::string& tenant,
                                              const pb::ReadSnapshot& request,
                                              const pinned_snapshot& source,
                                              const std::string& start, const stream_end& client) {
  SPACE_TRY(readers_.check_room(tenant));
  if (!pb::ReadSnapshot::Form_IsValid(request.form()))
    return fail(code::UNSUPPORTED, "an unknown form");
  if (request.path().find('\0') != std::string::npos)
    return fail(code::INVALID, "the path has a NUL byte in it");
  const pb::Session& settings = source.record.info().settings();
  pb::ReadFiles order;
  order.set_form(request.form());
  order.set_template_digest(settings.template_digest());
  order.set_path("/");
  std::vector<pinned_snapshot> sides{source};

  if (request.form() == pb::ReadSnapshot::CHANGES || request.form() == pb::ReadSnapshot::PATCH) {
    const auto path = std::filesystem::path("/") / settings.defaults().workdir() / request.path();
    if (!request.path().empty()) order.set_path(path.lexically_normal());
    sides.push_back(request.since().empty() ? pin(catalog_.get(start))
                                            : SPACE_TRY(pin(tenant, request.since())));
    const pb::Snapshot& since = sides.back().record.info();
    if (request.since().empty() && since.id() != start) {
      return fail(code::NOT_FOUND,
                  "the snapshot of its session's start has gone; name one to compare with");
    }
    if (sides.back().pin && since.settings().template_digest() != settings.template_digest()) {
      return fail(code::INVALID, since.id(),
                  " has another template, so the two cannot be compared");
    }
    if (sides.back().pin && since.settings().backend() != settings.backend())
      return fail(code::INVALID, since.id(), " has another backend, so the two cannot be compared");
    order.set_since(since.id());
    order.set_common_generation(catalog_.common_generation(source.record.info().id(), since.id()));
  }
  if (request.form() != pb::ReadSnapshot::CHANGES && request.form() != pb::ReadSnapshot::TEMPLATE) {
    pb::AuditRecord entry;
    pb::Transfer& leaving = *entry.mutable_command()->mutable_transfer();
    leaving.set_direction(pb::Transfer::DOWNLOAD);
    leaving.add_arguments(source.record.info().id());
    leaving.add_arguments(lower_case(pb::ReadSnapshot::Form_Name(request.form())));
    owner_.host.audit.add(tenant, source.record.info().session(), std::move(entry));
  }
  const relay_actor job =
      spawn_read_job(owner_.host, self_, std::move(sides), std::move(order), client);
  readers_.add(tenant, job);
  return stream_end{job, 1};
}

void node_snapshots::let_go(const pb::SessionRecord& before) {
  std::vector<std::string> candidates{before.origin(), before.session().start_snapshot(),
                                      before.saved_processes()};
  if (!sessions_.contains(before.session().id())) {
    for (const auto* record : catalog_.of_session(before.session().id()))
      candidates.push_back(record->info().id());
  }
  for (const std::string& id : candidates) collect(id);
}

bool node_snapshots::is_needed(const std::string& id) const {
  return pins_.contains(id) || sessions_.needs(id);
}

void node_snapshots::collect(const std::string& id) {
  const pb::SnapshotRecord* record = catalog_.get(id);
  if (record == nullptr || is_needed(id)) return;
  const pb::Snapshot& info = record->info();
  // In a cluster, what outlives a session is the bucket's to keep.
  const bool outlives = info.kind() == pb::Snapshot::USER && !owner_.host.cluster;
  if (record->removed() || record->is_copy() || (!outlives && !sessions_.contains(info.session())))
    erase(id);
}

void node_snapshots::erase(const std::string& id) {
  const pb::SnapshotRecord record = *catalog_.get(id);
  pool_.drop(id);
  owner_.host.delete_snapshot_soon(backend_of(record.sandbox()), id, catalog_.erase(id));
  if (!record.removed() && !owner_.host.cluster) {
    events_.publish(record.tenant(), pb::Lifecycle::SNAPSHOT_REMOVED, record.info().session(), id,
                    "no longer needed");
  }
  templates_.collect(record.info().settings().template_digest());
  publish_counts();
}

void node_snapshots::publish_counts() const {
  for (int number = 0; number < pb::Snapshot::Kind_ARRAYSIZE; ++number) {
    const auto kind = static_cast<pb::Snapshot::Kind>(number);
    owner_.host.metrics.set_snapshots(lower_case(pb::Snapshot::Kind_Name(kind)),
                                      catalog_.count(kind));
  }
}

}  // namespace space
