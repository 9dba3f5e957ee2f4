#include "actors/node_audit.hpp"

#include "runtime/audit/journal.hpp"
#include "runtime/node/template_catalog.hpp"

namespace space {

task<std::string> node_audit::find_log(std::string tenant, std::string id_or_name) {
  auto find = [&logs = owner_.host.audit, tenant, id_or_name] {
    return logs.find(tenant, id_or_name);
  };
  co_return co_await owner_.run_on(owner_.host.audit.readers(), find);
}

task<stream_end> node_audit::read(std::string tenant, pb::ReadAudit request, stream_end client) {
  result<std::string> id = directory_.find(tenant, request.session());
  if (!id) {
    request.set_follow(false);  // Even if a crash kept its removal out of the log.
    id = co_await find_log(tenant, request.session());
  }
  SPACE_CO_CHECK(id);
  SPACE_CO_CHECK(feeds_.check_room(tenant));
  request.set_session(*id);
  const relay_actor feed =
      spawn_audit_feed(owner_.host, self_, tenant, std::move(request), std::move(client));
  feeds_.add(tenant, feed);
  co_return stream_end{feed, 1};
}

task<pb::AuditReport> node_audit::verify(std::string tenant, pb::VerifyAudit request) {
  std::string id;
  if (!request.session().empty()) {
    const auto living = directory_.find(tenant, request.session());
    SPACE_CO_TRY(found, co_await find_log(tenant, living.value_or(request.session())));
    id = found;
  } else if (tenant == operator_tenant) {
    tenant.clear();
  }
  const auto turn = co_await verifying_.take_turn();
  auto check = [&logs = owner_.host.audit, tenant, id] { return logs.verify(tenant, id); };
  co_return co_await owner_.run_on(owner_.host.audit.readers(), check);
}

}  // namespace space
