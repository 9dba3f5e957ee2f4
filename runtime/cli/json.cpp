#include "runtime/cli/json.hpp"

#include <nlohmann/json.hpp>

#include "messages/audit.pb.h"
#include "runtime/cli/describe.hpp"
#include "runtime/os/text.hpp"

namespace space::cli {
namespace {

using json = nlohmann::ordered_json;

std::string line_of(const json& object) {
  return object.dump(-1, ' ', /*ensure_ascii=*/true, json::error_handler_t::replace) + '\n';
}

/// Null for what the schema leaves empty or zero when there is none.
template <class Value>
json or_null(const Value& value) {
  return value == Value{} ? json() : json(value);
}

json array_of(const list_of<std::string>& words) {
  return std::vector<std::string>(words.begin(), words.end());
}

json to_object(const list_of<pb::Label>& labels) {
  json object = json::object();
  for (const pb::Label& label : labels) object[label.key()] = label.value();
  return object;
}

json to_object(const pb::Defaults& defaults) {
  return {{"env", array_of(defaults.env())},
          {"workdir", or_null(defaults.workdir())},
          {"user", or_null(defaults.user())}};
}

json to_object(const pb::Usage& usage) {
  return {{"memory_bytes", usage.memory_bytes()},
          {"peak_memory_bytes", usage.peak_memory_bytes()},
          {"cpu_us", usage.cpu_us()},
          {"processes", usage.processes()},
          {"oom_kills", usage.oom_kills()}};
}

json to_object(const pb::Exit& exit) {
  return {{"reason", lower_case(pb::Exit::Reason_Name(exit.reason()))},
          {"status", exit.status()},
          {"signal", or_null(exit.signal())},
          {"out_of_memory", exit.has_out_of_memory()}};
}

json to_object(const pb::Network& network) {
  return {{"rules", array_of(network.rules())},
          {"policies", array_of(network.policies())},
          {"secrets", array_of(network.secrets())},
          {"purpose", or_null(network.purpose())}};
}

json to_object(const pb::Lifecycle& event) {
  return {{"event", lower_case(pb::Lifecycle::Kind_Name(event.kind()))},
          {"unix_ms", event.unix_ms()},
          {"session", or_null(event.session())},
          {"snapshot", or_null(event.snapshot())},
          {"detail", or_null(event.detail())}};
}

json to_object(const pb::AuditCommand& command) {
  const pb::Transfer& transfer = command.transfer();
  const json copied{{"direction", lower_case(pb::Transfer::Direction_Name(transfer.direction()))},
                    {"arguments", array_of(transfer.arguments())}};
  return {{"argv", array_of(command.argv())},
          {"transfer", command.has_transfer() ? copied : json()},
          {"exit", command.has_exit() ? to_object(command.exit()) : json()}};
}

json to_object(const pb::Traffic& traffic) {
  return {{"verdict", lower_case(pb::Traffic::Verdict_Name(traffic.verdict()))},
          {"scheme", or_null(traffic.scheme())},
          {"host", traffic.host()},
          {"port", traffic.port()},
          {"method", or_null(traffic.method())},
          {"path", or_null(traffic.path())},
          {"address", or_null(traffic.address())},
          {"rule", or_null(traffic.rule())},
          {"source", or_null(traffic.source())},
          {"purpose", or_null(traffic.purpose())},
          {"reason", or_null(traffic.reason())},
          {"secrets", array_of(traffic.secrets())},
          {"sent_bytes", traffic.sent_bytes()},
          {"received_bytes", traffic.received_bytes()}};
}

json to_object(const pb::ChangeNetwork& change) {
  return {{"allow", to_object(change.allow())}, {"revoke", to_object(change.revoke())}};
}

json to_object(const pb::AuditGap& gap) {
  return {{"cause", lower_case(pb::AuditGap::Cause_Name(gap.cause()))}, {"records", gap.records()}};
}

}  // namespace

std::string json_line(const pb::Session& session) {
  const json limits{{"memory_bytes", session.limits().memory_bytes()},
                    {"auto_memory", session.auto_memory()},
                    {"cpus", or_null(session.limits().millicpus() / 1000.0)},
                    {"disk_bytes", or_null(session.limits().disk_bytes())},
                    {"processes", session.limits().processes()}};
  json object{{"id", session.id()},
              {"name", or_null(session.name())},
              {"state", lower_case(pb::State_Name(session.state()))},
              {"note", or_null(session.note())},
              {"backend", session.backend()},
              {"backend_reason", session.backend_reason()},
              {"template", session.template_name()},
              {"template_digest", session.template_digest()},
              {"node", session.node()},
              {"labels", to_object(session.labels())},
              {"limits", limits},
              {"defaults", to_object(session.defaults())},
              {"network", to_object(session.network())},
              {"lifetime", lower_case(pb::Lifetime_Name(session.lifetime()))},
              {"created_unix_ms", session.created_unix_ms()},
              {"expires_unix_ms", or_null(session.expires_unix_ms())},
              {"start_snapshot", or_null(session.start_snapshot())},
              {"is_branch", session.is_branch()},
              {"from_warm_pool", session.from_warm_pool()}};
  if (session.has_usage()) object["usage"] = to_object(session.usage());
  return line_of(object);
}

std::string json_line(const pb::Process& process) {
  return line_of({{"id", process.id()},
                  {"pid", process.pid()},
                  {"state", state_of(process)},
                  {"argv", array_of(process.argv())},
                  {"terminal", process.terminal()},
                  {"started_unix_ms", process.started_unix_ms()},
                  {"output_bytes", process.output_bytes()},
                  {"exit", process.has_exit() ? to_object(process.exit()) : json()}});
}

std::string json_line(const pb::Template& entry) {
  return line_of({{"name", entry.name()},
                  {"digest", entry.digest()},
                  {"size_bytes", entry.size_bytes()},
                  {"created_unix_ms", entry.created_unix_ms()},
                  {"shared", entry.shared()},
                  {"start", or_null(entry.startup().command())},
                  {"ready", or_null(entry.startup().ready())},
                  {"defaults", to_object(entry.defaults())}});
}

std::string json_line(const pb::Check& check) {
  return line_of({{"name", check.name()},
                  {"outcome", lower_case(pb::Check::Outcome_Name(check.outcome()))},
                  {"detail", check.detail()},
                  {"fix", or_null(check.fix())}});
}

std::string json_line(const pb::Change& change) {
  return line_of(
      {{"change", lower_case(pb::Change::Kind_Name(change.kind()))}, {"path", path_of(change)}});
}

std::string json_line(const pb::Lifecycle& event) { return line_of(to_object(event)); }

std::string json_line(const pb::Secret& secret) {
  return line_of({{"name", secret.name()},
                  {"hosts", array_of(secret.hosts())},
                  {"placeholder", secret.placeholder()},
                  {"updated_unix_ms", secret.updated_unix_ms()},
                  {"provider", or_null(secret.provider())},
                  {"scopes", array_of(secret.scopes())},
                  {"problem", or_null(secret.problem())}});
}

std::string json_line(const pb::ApiKey& key) {
  return line_of({{"id", key.id()},
                  {"name", or_null(key.name())},
                  {"tenant", key.tenant()},
                  {"share_kernel", key.may_share_kernel()},
                  {"network", to_object(key.network())},
                  {"created_unix_ms", key.created_unix_ms()},
                  {"expires_unix_ms", or_null(key.expires_unix_ms())}});
}

std::string json_line(const pb::AuditRecord& record) {
  json object{
      {"sequence", record.sequence()}, {"unix_ms", or_null(record.unix_ms())}, {"kind", "unknown"}};
  auto add = [&object](const char* kind, const json& fields) {
    object["kind"] = kind;
    // Unlike `update`, this keeps the record's own time.
    for (const auto& [key, value] : fields.items()) object.emplace(key, json(value));
  };
  if (record.has_lifecycle()) add("lifecycle", to_object(record.lifecycle()));
  object.erase("session");  // The whole log is one session's.
  if (record.has_command()) add("command", to_object(record.command()));
  if (record.has_traffic()) add("traffic", to_object(record.traffic()));
  if (record.has_network()) add("network", to_object(record.network()));
  if (record.has_gap()) add("gap", to_object(record.gap()));
  if (record.has_session()) {
    const pb::Session& session = record.session();
    object["settings"] = {{"name", or_null(session.name())},
                          {"template", session.template_name()},
                          {"template_digest", session.template_digest()},
                          {"backend", session.backend()},
                          {"labels", to_object(session.labels())}};
  }
  object["cut_bytes"] = record.cut_bytes();
  object["hash"] = to_hex(record.hash());
  return line_of(object);
}

std::string json_line(const pb::AuditReport& report) {
  return line_of({{"intact", report.faults().empty()},
                  {"sessions", report.sessions()},
                  {"records", report.records()},
                  {"dropped_records", report.dropped_records()},
                  {"faults", array_of(report.faults())}});
}

std::string json_lines(const pb::SnapshotList& history) {
  std::string lines;
  for (const pb::Snapshot& snapshot : history.snapshots()) {
    lines += line_of({{"id", snapshot.id()},
                      {"session", snapshot.session()},
                      {"parent", or_null(snapshot.parent())},
                      {"kind", lower_case(pb::Snapshot::Kind_Name(snapshot.kind()))},
                      {"created_unix_ms", snapshot.created_unix_ms()},
                      {"size_bytes", snapshot.size_bytes()},
                      {"processes", snapshot.has_processes()},
                      {"head", snapshot.id() == history.head()}});
  }
  return lines;
}

}  // namespace space::cli
