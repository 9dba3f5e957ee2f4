#include "actors/node_events.hpp"

#include "runtime/audit/journal.hpp"

namespace space {
namespace {

pb::AuditRecord record_of(pb::Lifecycle::Kind kind, const std::string& snapshot,
                          const std::string& why) {
  pb::AuditRecord record;
  pb::Lifecycle& event = *record.mutable_lifecycle();
  event.set_kind(kind);
  event.set_snapshot(snapshot);
  event.set_detail(why);
  return record;
}

}  // namespace

result<stream_end> node_events::subscribe(const std::string& tenant, const stream_end& client) {
  SPACE_TRY(feeds_.check_room(tenant));
  const event_feed_actor feed = spawn_event_feed(owner_.host, self_, tenant, client);
  feeds_.add(tenant, feed);
  return stream_end{feed, 1};
}

void node_events::add_listener(const std::string& tenant, const lifecycle_sink& listener) {
  listeners_.emplace(tenant, listener);
  owner_.watch(listener.address(), [this, tenant, listener](const caf::error& /*reason*/) {
    listeners_.erase({tenant, listener});
  });
}

void node_events::publish(const std::string& tenant, pb::Lifecycle::Kind kind,
                          const std::string& session, const std::string& snapshot,
                          const std::string& why) {
  announce(tenant, session, record_of(kind, snapshot, why));
}

void node_events::publish_created(const pb::SessionRecord& created) {
  pb::AuditRecord record = record_of(pb::Lifecycle::CREATED, created.origin(), "");
  // Not its defaults: people put keys in the environment.
  const pb::Session& session = created.session();
  pb::Session& shown = *record.mutable_session();
  shown.set_name(session.name());
  shown.set_backend(session.backend());
  shown.set_template_name(session.template_name());
  shown.set_template_digest(session.template_digest());
  *shown.mutable_labels() = session.labels();
  announce(created.tenant(), session.id(), std::move(record));
}

void node_events::announce(const std::string& tenant, const std::string& session,
                           pb::AuditRecord record) {
  const auto tell = [&](const auto& listener) {
    pb::Lifecycle event = record.lifecycle();
    event.set_unix_ms(unix_ms_now());
    event.set_session(session);
    event.set_node(owner_.host.settings.node_name);
    owner_.tell(listener, std::move(event));
  };
  for (const std::string& asked_for : {tenant, std::string()}) {
    for (auto [feed, end] = feeds_.of_tenant(asked_for); feed != end; ++feed) tell(feed->second);
  }
  for (const auto& [asked_for, listener] : listeners_) {
    if (asked_for.empty() || asked_for == tenant) tell(listener);
  }
  owner_.host.audit.add(tenant, session, std::move(record));
}

}  // namespace space
