#include "runtime/client/client.hpp"

#include <cstdlib>

#include "runtime/client/connection.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

pb::GuestRequest& call_into(pb::Request& request, const std::string& session) {
  request.mutable_session_call()->set_session(session);
  return *request.mutable_session_call()->mutable_request();
}

/// So that it can be sent again, and not act twice.
template <class Request>
Request with_token(Request request) {
  if (request.token().empty()) request.set_token(random_hex(24));
  return request;
}

pb::Request exec_request(const std::string& session, pb::Exec exec) {
  pb::Request request;
  *call_into(request, session).mutable_exec() = with_token(std::move(exec));
  return request;
}

}  // namespace

std::string client::default_address() {
  const char* configured = std::getenv("SPACE_ADDR");
  if (configured != nullptr && !trim(configured).empty()) return configured;
  return "unix:/var/lib/space/space.sock";
}

result<client> client::connect(const std::string& address, credentials login) {
  auto node = std::make_shared<connection>(SPACE_TRY(parse_addresses(address)), std::move(login));
  SPACE_TRY(node->link());
  return client(std::move(node));
}

void client::wait(std::span<pollfd> others, int timeout_ms) {
  connection_->wait(others, timeout_ms);
}

result<pb::Reply> client::call(pb::Request request) {
  command pending = SPACE_TRY(command::open(connection_, std::move(request)));
  for (;;) {
    if (const auto& reply = pending.reply()) return *reply;
    SPACE_TRY(pending.wait());
  }
}

result<pb::Session> client::create(const pb::CreateSession& request) {
  pb::Request outer;
  *outer.mutable_create_session() = with_token(request);
  pb::Session session = SPACE_TRY(call(std::move(outer))).session();
  if (session.lifetime() != pb::UNTIL_REMOVED) connection_->held_sessions.insert(session.id());
  return session;
}

result<pb::SessionList> client::list(const pb::ListSessions& request) {
  pb::Request outer;
  *outer.mutable_list_sessions() = request;
  return SPACE_TRY(call(std::move(outer))).sessions();
}

result<pb::Session> client::inspect(const std::string& session) {
  pb::Request request;
  request.mutable_inspect_session()->set_session(session);
  return SPACE_TRY(call(std::move(request))).session();
}

result<> client::remove(const std::string& session) {
  pb::Request request;
  request.mutable_remove_session()->set_session(session);
  connection_->held_sessions.erase(session);
  SPACE_TRY(call(std::move(request)));
  return {};
}

result<> client::keep(const std::string& session, uint64_t ttl_ms) {
  pb::Request request;
  request.mutable_keep_session()->set_ttl_ms(ttl_ms);
  request.mutable_keep_session()->set_session(session);
  SPACE_TRY(call(std::move(request)));
  connection_->held_sessions.erase(session);
  return {};
}

result<pb::Session> client::change_state(const pb::ChangeState& request) {
  pb::Request outer;
  *outer.mutable_change_state() = request;
  return SPACE_TRY(call(std::move(outer))).session();
}

result<pb::Snapshot> client::snapshot(const pb::TakeSnapshot& request) {
  pb::Request outer;
  *outer.mutable_take_snapshot() = with_token(request);
  return SPACE_TRY(call(std::move(outer))).snapshot();
}

result<pb::Snapshot> client::rollback(const pb::Rollback& request) {
  pb::Request outer;
  *outer.mutable_rollback() = with_token(request);
  return SPACE_TRY(call(std::move(outer))).snapshot();
}

result<pb::SessionList> client::branch(const pb::Branch& request) {
  pb::Request outer;
  *outer.mutable_branch() = with_token(request);
  return SPACE_TRY(call(std::move(outer))).sessions();
}

result<pb::SnapshotList> client::snapshots(const std::string& session) {
  pb::Request request;
  request.mutable_list_snapshots()->set_session(session);
  return SPACE_TRY(call(std::move(request))).snapshots();
}

result<> client::remove_snapshot(const std::string& snapshot) {
  pb::Request request;
  request.mutable_remove_snapshot()->set_snapshot(snapshot);
  SPACE_TRY(call(std::move(request)));
  return {};
}

result<command> client::read_snapshot(const pb::ReadSnapshot& request) {
  pb::Request outer;
  *outer.mutable_read_snapshot() = request;
  return command::open(connection_, std::move(outer));
}

result<command> client::subscribe(std::function<void(const pb::Lifecycle&)> handler) {
  pb::Request request;
  request.mutable_subscribe();
  command events = SPACE_TRY(command::open(connection_, std::move(request)));
  events.on_lifecycle(std::move(handler));
  while (!events.started() && !events.reply()) SPACE_TRY(events.wait());
  return events;
}

result<command> client::exec(const std::string& session, pb::Exec request) {
  return command::open(connection_, exec_request(session, std::move(request)));
}

result<command> client::attach(const std::string& session, const pb::Attach& request) {
  pb::Request outer;
  *call_into(outer, session).mutable_attach() = request;
  return command::open(connection_, std::move(outer));
}

result<pb::Process> client::start(const std::string& session, pb::Exec request) {
  request.set_detach(true);
  return SPACE_TRY(call(exec_request(session, std::move(request)))).process();
}

result<pb::ProcessList> client::processes(const std::string& session) {
  pb::Request request;
  call_into(request, session).mutable_list_processes();
  return SPACE_TRY(call(std::move(request))).processes();
}

result<> client::kill(const std::string& session, const pb::Kill& request) {
  pb::Request outer;
  *call_into(outer, session).mutable_kill() = request;
  SPACE_TRY(call(std::move(outer)));
  return {};
}

result<command> client::import_template(const pb::ImportTemplate& request) {
  pb::Request outer;
  *outer.mutable_import_template() = request;
  return command::open(connection_, std::move(outer));
}

result<pb::TemplateList> client::templates() {
  pb::Request request;
  request.mutable_list_templates();
  return SPACE_TRY(call(std::move(request))).templates();
}

result<> client::remove_template(const std::string& name) {
  pb::Request request;
  request.mutable_remove_template()->set_name(name);
  SPACE_TRY(call(std::move(request)));
  return {};
}

result<pb::Session> client::change_network(const pb::ChangeNetwork& request) {
  pb::Request outer;
  *outer.mutable_change_network() = request;
  return SPACE_TRY(call(std::move(outer))).session();
}

result<pb::Secret> client::set_secret(const pb::SetSecret& request) {
  pb::Request outer;
  *outer.mutable_set_secret() = request;
  return SPACE_TRY(call(std::move(outer))).secret();
}

result<pb::SecretList> client::secrets() {
  pb::Request request;
  request.mutable_list_secrets();
  return SPACE_TRY(call(std::move(request))).secrets();
}

result<> client::remove_secret(const std::string& name) {
  pb::Request request;
  request.mutable_remove_secret()->set_name(name);
  SPACE_TRY(call(std::move(request)));
  return {};
}

result<pb::Login> client::begin_login(const pb::BeginLogin& request) {
  pb::Request outer;
  *outer.mutable_begin_login() = request;
  return SPACE_TRY(call(std::move(outer))).login();
}

result<pb::Login> client::finish_login(const pb::FinishLogin& request) {
  pb::Request outer;
  *outer.mutable_finish_login() = request;
  return SPACE_TRY(call(std::move(outer))).login();
}

result<command> client::read_audit(const pb::ReadAudit& request) {
  pb::Request outer;
  *outer.mutable_read_audit() = request;
  return command::open(connection_, std::move(outer));
}

result<pb::AuditReport> client::verify_audit(const std::string& session) {
  pb::Request request;
  request.mutable_verify_audit()->set_session(session);
  return SPACE_TRY(call(std::move(request))).audit_report();
}

result<pb::ApiKey> client::create_key(const pb::CreateKey& request) {
  pb::Request outer;
  *outer.mutable_create_key() = request;
  return SPACE_TRY(call(std::move(outer))).key();
}

result<pb::ApiKeyList> client::keys() {
  pb::Request request;
  request.mutable_list_keys();
  return SPACE_TRY(call(std::move(request))).keys();
}

result<> client::remove_key(const std::string& key) {
  pb::Request request;
  request.mutable_remove_key()->set_key(key);
  SPACE_TRY(call(std::move(request)));
  return {};
}

result<pb::Diagnosis> client::diagnose() {
  pb::Request request;
  request.mutable_diagnose();
  return SPACE_TRY(call(std::move(request))).diagnosis();
}

result<pb::AdminAccess> client::admin_access() {
  pb::Request request;
  request.mutable_admin_access();
  return SPACE_TRY(call(std::move(request))).admin_access();
}

}  // namespace space
