// In a cluster, a snapshot is its row in the database and its parcels in the bucket. A node has
// only those of its own sessions, and copies of others.
#include "actors/node_snapshots.hpp"
#include "runtime/cluster/member.hpp"
#include "runtime/node/quotas.hpp"
#include "runtime/node/session_rules.hpp"

namespace space {

/// Empty if it is asked for `even_if_removed`, and has gone.
task<pb::SnapshotRecord> node_snapshots::look_up(pin_snapshot which) {
  auto find = [&rows = owner_.host.cluster->rows, which]() -> result<pb::SnapshotRecord> {
    if (!which.even_if_removed) return rows.find_snapshot(which.tenant, which.id);
    return SPACE_TRY(rows.snapshot(which.id)).value_or(pb::SnapshotRecord());
  };
  co_return co_await owner_.run_on(owner_.host.cluster->lookups, find);
}

task<> node_snapshots::fetch(pb::SnapshotRecord shared) {
  const std::string id = shared.info().id();
  while (fetching_.contains(id)) co_await owner_.sleep_for(10ms);
  if (catalog_.get(id) != nullptr) co_return {};
  fetching_.insert(id);
  auto download = [&host = owner_.host, shared]() -> result<pb::SnapshotRecord> {
    host.await_deletion(shared.info().id());
    pb::SnapshotRecord copy = SPACE_TRY(host.cluster->files.fetch(shared));
    SPACE_TRY(host.local.put(copy));
    SPACE_TRY(host.local.flush());
    return copy;
  };
  const auto copy = co_await owner_.run_on(owner_.host.cluster->fetches, download);
  fetching_.erase(id);
  if (!copy) co_return failure(copy.error());
  catalog_.add(*copy);
  publish_counts();
  co_return {};
}

task<pinned_snapshot> node_snapshots::obtain(pin_snapshot which) {
  const std::string id = canonical_name(which.id);
  if (!owner_.host.cluster || (id.empty() && which.even_if_removed))
    co_return which.even_if_removed ? pin(catalog_.get(id)) : pin(which.tenant, which.id);
  pinned_snapshot found = pin(catalog_.get(id));
  if (!found.pin) {
    SPACE_CO_TRY(shared, co_await look_up(which));
    if (!shared.has_info()) co_return found;
    SPACE_CO_CHECK(co_await fetch(shared));
    found = pin(catalog_.get(id));
  }
  SPACE_CO_CHECK(co_await templates_.provide(found.record.info().settings().template_digest()));
  if (!which.even_if_removed) {
    SPACE_CO_CHECK(co_await look_up(which));  // Last, so that the leader has not yet seen it go.
  }
  if (found.record.is_copy()) keep_a_while(found);
  co_return found;
}

task<pinned_snapshot> node_snapshots::share(share_snapshot order) {
  services& host = owner_.host;
  pinned_snapshot& taken = order.taken;
  const pb::SnapshotRecord* current = catalog_.get(taken.record.info().id());
  const bool is_users = taken.record.info().kind() == pb::Snapshot::USER;
  struct plan {
    bool is_shared = false;
    std::optional<pb::Parcel> base;
  };
  auto prepare = [&host, record = taken.record, is_users,
                  ancestors = catalog_.ancestors_of(*current)]() -> result<plan> {
    cluster::registry& rows = host.cluster->rows;
    if (SPACE_TRY(rows.snapshot(record.info().id()))) return plan{true, {}};
    if (is_users)
      SPACE_TRY(quotas(host.settings, record.tenant())
                    .check_snapshots(SPACE_TRY(rows.count_kept(record.tenant()))));
    return plan{false, SPACE_TRY(host.cluster->files.choose_base(record, ancestors))};
  };
  auto planned = co_await owner_.run_on(host.cluster->lookups, prepare);
  result<pb::SnapshotRecord> shared = planned.map([&](const plan&) { return taken.record; });
  if (planned && !planned->is_shared) {
    const pinned_snapshot base = pin(catalog_.get(planned->base.value_or(pb::Parcel()).subject()));
    if (!base.pin) planned->base.reset();
    auto upload = [&ours = *host.cluster, order, base,
                   parcel = planned->base]() -> result<pb::SnapshotRecord> {
      const result<> sent = ours.files.upload(order.taken.record, parcel);
      if (!sent) return within(sent.error(), "cannot upload it");
      return ours.rows.publish(order.taken.record, order.epoch);
    };
    shared = co_await owner_.run_on(host.cluster->uploads, upload);
  }
  if (!shared && is_users) hide(taken.record.info().id());
  SPACE_CO_CHECK(shared);
  if (is_users && !taken.record.removed()) keep_a_while(taken);
  taken.record.mutable_info()->set_parent(shared->info().parent());
  co_return taken;
}

task<pb::Done> node_snapshots::remove_shared(std::string tenant, std::string id) {
  auto mark = [&rows = owner_.host.cluster->rows, tenant, id]() -> result<pb::Snapshot> {
    pb::Snapshot info = SPACE_TRY(rows.find_snapshot(tenant, id)).info();
    SPACE_TRY(rows.hide(info.id()));
    return info;
  };
  SPACE_CO_TRY(info, co_await owner_.run_on(owner_.host.cluster->lookups, mark));
  hide(info.id());
  events_.publish(tenant, pb::Lifecycle::SNAPSHOT_REMOVED, info.session(), info.id());
  co_return pb::Done();
}

/// The next branch from it then needs no download.
void node_snapshots::keep_a_while(const pinned_snapshot& used) {
  constexpr int leases = 120;
  kept_until_[used.record.info().id()] = {
      used.pin, std::chrono::steady_clock::now() + leases * owner_.host.settings.cluster.lease};
}

void node_snapshots::drop_stale_copies() {
  std::erase_if(kept_until_, [now = std::chrono::steady_clock::now()](const auto& each) {
    return each.second.second < now;
  });
}

}  // namespace space
