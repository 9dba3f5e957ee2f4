#include "actors/node_templates.hpp"

#include "runtime/cluster/member.hpp"
#include "runtime/node/log.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/node/starter.hpp"

namespace space {

void node_templates::enter(const pb::TemplateRecord& record) {
  owner_.host.starter->learn(record.info());
  const std::string replaced = catalog_.put(record);
  if (!replaced.empty()) collect(replaced);
  if (record.info().shared() && record.info().name() == "default")
    owner_.detach(pin_while_named(record.info().digest()));
}

task<> node_templates::reload() {
  const auto turn = co_await changes_.take_turn();
  auto read = [&host = owner_.host] { return host.state.templates(); };
  SPACE_CO_TRY(stored, co_await owner_.run_on(owner_.host.store_thread, read));
  std::map<std::pair<std::string, std::string>, pb::Template> gone;
  for (const pb::TemplateRecord& record : catalog_.all())
    gone[{record.tenant(), record.info().name()}] = record.info();
  for (const pb::TemplateRecord& record : stored) {
    const auto known = gone.extract({record.tenant(), record.info().name()});
    if (!known || known.mapped().SerializeAsString() != record.info().SerializeAsString())
      enter(record);
  }
  for (const auto& [place, info] : gone) {
    catalog_.remove(place.first, place.second);
    collect(info.digest());
  }
  co_return {};
}

task<> node_templates::provide(std::string digest) {
  cluster::member* cluster = owner_.host.cluster.get();
  if (cluster == nullptr || cluster->files.has_template(digest)) co_return {};
  auto after_deletions = [] { return result<>(); };
  co_await owner_.run_on(owner_.host.store_thread, after_deletions);
  auto fetch = [cluster, digest] { return cluster->files.provide_template(digest); };
  co_return co_await owner_.run_on(cluster->fetches, fetch);
}

task<> node_templates::pin_while_named(std::string digest) {
  if (owner_.host.settings.cluster.control_only) co_return {};
  SPACE_CO_CHECK(co_await provide(digest));
  const isolation_floor floor = floor_for(owner_.host.settings, operator_tenant, true);
  SPACE_CO_TRY(chosen, co_await pool_.route_for(std::string(), floor));
  if (catalog_.has_digest(digest)) pool_.pin(chosen.backend, digest);
  co_return {};
}

result<stream_end> node_templates::start_import(const std::string& tenant,
                                                pb::ImportTemplate request,
                                                const stream_end& client) {
  request.set_name(canonical_name(request.name()));
  SPACE_TRY(check_template_name(request.name()));
  SPACE_TRY(check_defaults(request.defaults()));
  SPACE_TRY(check_startup(request));
  SPACE_TRY(catalog_.check_room(tenant, request.name(), owner_.host.settings));
  SPACE_TRY(jobs_.check_room(tenant));
  const relay_actor job = spawn_import_job(owner_.host, self_, tenant, std::move(request), client);
  jobs_.add(tenant, job);
  return stream_end{job, 1};
}

// Publishing and collecting both run on the store's thread, so neither overtakes the other.
task<pb::Template> node_templates::publish(template_unpacked unpacked) {
  const auto turn = co_await changes_.take_turn();
  // Again, since imports that ran side by side may each have found room.
  SPACE_CO_CHECK(catalog_.check_room(unpacked.record.tenant(), unpacked.record.info().name(),
                                     owner_.host.settings));
  auto record = [&host = owner_.host, unpacked]() -> result<> {
    SPACE_TRY(host.templates.publish(unpacked.draft, unpacked.record.info().digest()));
    unpacked.ownership->keep();
    if (host.cluster) host.cluster->files.note_template(unpacked.record.info().digest(), true);
    SPACE_TRY(host.state.put(unpacked.record));
    return host.state.flush();
  };
  SPACE_CO_CHECK(co_await owner_.run_on(owner_.host.store_thread, record));
  enter(unpacked.record);
  const pb::Template& info = unpacked.record.info();
  log::info(
      "imported a template",
      {{"tenant", unpacked.record.tenant()}, {"name", info.name()}, {"digest", info.digest()}});
  co_return info;
}

task<pb::Done> node_templates::remove(std::string tenant, std::string name) {
  const auto turn = co_await changes_.take_turn();
  SPACE_CO_TRY(info, catalog_.find_own(tenant, name));
  auto forget = [&host = owner_.host, tenant, found = info.name()]() -> result<> {
    SPACE_TRY(host.state.remove_template(tenant, found));
    return host.state.flush();
  };
  SPACE_CO_CHECK(co_await owner_.run_on(owner_.host.store_thread, forget));
  catalog_.remove(tenant, info.name());
  collect(info.digest());
  co_return pb::Done();
}

void node_templates::collect(const std::string& digest) {
  if (catalog_.has_digest(digest)) return;
  pool_.drop(digest);
  if (sessions_.needs(digest) || snapshots_.uses_template(digest)) return;
  services& host = owner_.host;
  if (host.cluster) host.cluster->files.note_template(digest, false);
  host.run_chore(
      host.store_thread, "cannot delete a template's files", [&host, digest]() -> result<> {
        // An import may have given it a name again, of which we have not yet heard.
        for (const pb::TemplateRecord& record : SPACE_TRY(host.state.templates())) {
          if (record.info().digest() == digest) return {};
        }
        SPACE_TRY(host.state.flush());  // No session that a power cut would bring back needs it.
        host.starter->forget(digest);
        return host.backends.delete_template(digest);
      });
}

}  // namespace space
