// What a session may reach, and the secrets that it may use.
#include "actors/session.hpp"
#include "runtime/audit/journal.hpp"
#include "runtime/egress/network_settings.hpp"
#include "runtime/egress/scope.hpp"

namespace space {

task<pb::Session> session::change_network(pb::ChangeNetwork request) {
  SPACE_CO_TRY(network, egress::changed_network(record_.tenant(), info(), request.allow(),
                                                request.revoke(), host.settings, host.vault));
  pb::Session changed = info();
  *changed.mutable_network() = network;
  SPACE_CO_CHECK(co_await save(changed, std::string()));
  pb::AuditRecord entry;
  request.clear_session();
  *entry.mutable_network() = request;
  host.audit.add(record_.tenant(), info().id(), entry);
  network_->change(network);
  // A power cut must not bring back what was revoked.
  auto flush = [&host = host] { return host.state.flush(); };
  SPACE_CO_CHECK(co_await run_on(host.flushes, flush));
  co_return info();
}

void session::add_placeholders(pb::Defaults& defaults) const {
  for (const std::string& name : info().network().secrets()) {
    if (const auto found = host.vault.find(record_.tenant(), name))
      defaults.add_env(concat((*found)->name, '=', (*found)->placeholder));
  }
}

}  // namespace space
